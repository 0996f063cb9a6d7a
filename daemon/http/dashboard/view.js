// Building the page. Strings only ever become text nodes, so nothing that users name can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

export const cell = (content, className = "") =>
  element("td", { className, title: typeof content === "string" && content.length > 24 ? content : "" }, content);
export const emptyRow = (text) => element("tr", {}, element("td", { className: "empty", colSpan: 8 }, text));

// `subject` names what it acts on, so that update() never takes one row's button for another's.
export const button = (label, subject, onclick, className = "") =>
  element("button", { type: "button", value: subject, className, onclick }, label);

// Replaces only what differs, which keeps focus, selection and a click in progress.
export function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.nodeName === "TR") update(old, [...child.childNodes]);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

export const number = (value) => value.toLocaleString();
export const countOf = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const exchangeName = (name) => (name === "" ? "(default)" : name);

export function size(bytes) {
  const unit = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** unit).toFixed(unit ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

export function span(ms) {
  const seconds = Math.floor(ms / 1000), minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours > 0) return `${hours}h ${minutes % 60}m`;
  if (minutes > 0) return `${minutes}m ${seconds % 60}s`;
  return `${Number(ms < 1000 ? ms.toPrecision(3) : (ms / 1000).toFixed(ms < 10000 ? 1 : 0))}${ms < 1000 ? "ms" : "s"}`;
}

// Distances go by the store's clock, which the browser's may not match.
export function distance(time, now) {
  const ms = Date.parse(time) - Date.parse(now);
  return ms >= 0 ? `in ${span(ms)}` : `${span(-ms)} ago`;
}

export const localTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const moment = (time, now) => element("span", { title: time }, localTime(time), " ",
  element("span", { className: "muted" }, distance(time, now)));
