// The search, the parked messages, and one message in detail.
import { call, parameter } from "./api.js";
import { changeButtons, offerChange } from "./change.js";
import { button, byId, cell, countOf, element, emptyRow, exchangeName, moment, number, size, update } from "./view.js";

const PAGE = 25, PARKED_SHOWN = 5, BODY_BYTES = 65536;
const TONES = { parked: "bad", retrying: "warn", in_flight: "good" };
const form = byId("search"), fields = form.elements;

// What is on show. Bulk changes go by its query, not by what has been typed since.
let results = { query: "", cheap: true, messages: [] };

const stateOf = ({ state, last_error: error }) =>
  element("span", { className: TONES[state] ?? "", title: error ?? "" }, state.replace("_", " "));
const idCell = ({ id }) => cell(button(`${id.slice(0, 16)}…`, id, () => showMessage(id), "link id"));
const nameCells = (message) =>
  [cell(exchangeName(message.exchange)), cell(message.routing_key), cell(message.key ?? "")];
const actionsCell = (message) => element("td", { className: "actions" }, ...changeButtons(message));

function pairs(entries) {
  const shown = entries.filter(([, value]) => value !== undefined && value !== null);
  return element("dl", {}, ...shown.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

function section(title, object = {}) {
  const entries = Object.entries(object).map(([name, v]) => [name, typeof v === "string" ? v : JSON.stringify(v)]);
  return entries.length > 0 ? [element("h3", {}, title), pairs(entries)] : [];
}

function details(m) {
  const redirected = !m.damaged && (m.to_exchange !== m.exchange || m.to_routing_key !== m.routing_key);
  return [
    pairs([
      ["Id", element("span", { className: "id" }, m.id)], ["State", stateOf(m)], ["Waiting for", m.waiting_for],
      ["Due", moment(m.due, m.now)], ["Accepted", moment(m.accepted, m.now)], ["Vhost", m.vhost],
      ["Exchange", exchangeName(m.exchange)], ["Routing key", m.routing_key], ["Key", m.key], ["Route", m.route],
      ["Released to", redirected ? `${exchangeName(m.to_exchange)}, ${m.to_routing_key}` : null],
      ["Attempts", m.attempts || null], ["Last error", m.last_error], ["Unreadable", m.properties_error],
      ["Damaged", m.damaged && "Its stored content fails its checksum."],
    ]),
    ...section("Properties", m.properties),
    ...section("Headers", m.headers),
    element("h3", {}, `Body, ${size(m.size)}`, m.body_base64 && ", in base64", m.body_truncated && ", the start of it"),
    element("pre", {}, m.body ?? m.body_base64),
    element("div", { className: "actions" }, ...changeButtons(m)),
  ];
}

async function showMessage(id) {
  const content = await call("GET", `messages/${id}`, `body_limit=${BODY_BYTES}`)
    .then(details, (error) => [element("p", {}, error.message)]);
  byId("detail-content").replaceChildren(...content);
  byId("detail").showModal();
}

function render({ messages, cursor, now, scanned, query, error }) {
  const rows = messages.map((message) => element("tr", {}, idCell(message), cell(moment(message.due, now)),
    cell(stateOf(message)), ...nameCells(message), cell(size(message.size), "number"), actionsCell(message)));
  const none = error ?? (cursor ? "Nothing found so far." : query ? "No message matches." : "No messages are held.");
  update(byId("messages"), rows.length > 0 ? rows : [emptyRow(none)]);
  const among = scanned > messages.length ? `, among ${number(scanned)} looked at` : "";
  byId("found").textContent = rows.length > 0 || among ? error ?? countOf(rows.length, "message") + among : "";
  byId("more").hidden = !cursor;
  byId("bulk").hidden = rows.length === 0;
}

async function load(before) {
  const mine = results = { ...before, error: undefined };
  try {
    const page = await call("GET", "messages", mine.query, `limit=${PAGE}`, parameter("cursor", mine.cursor));
    Object.assign(mine, page, { messages: [...mine.messages, ...page.messages], scanned: mine.scanned + page.scanned });
  } catch (error) {
    mine.error = error.message;
  }
  if (results === mine) render(mine);
}

const loadFirstPage = ({ query, cheap }) => load({ query, cheap, messages: [], scanned: 0 });

function search() {
  const text = fields.text.value.trim(), state = fields.state.value;
  const parts = [parameter(fields.field.value, text), fields.exchange.value, parameter("state", state)];
  const cheap = (!text || ["key", "id"].includes(fields.field.value)) && state !== "retrying";
  byId("bulk").hidden = true;
  return loadFirstPage({ query: parts.filter(Boolean).join("&"), cheap });
}

export function searchFor({ scope = "", state = "" }) {
  fields.text.value = "";
  fields.exchange.value = scope;
  fields.state.value = state;
  search().then(() => byId("messages-card").scrollIntoView({ block: "nearest" }));
}

// Each is [label, query]. The one that is chosen stays, even once it holds nothing.
export function offerExchanges(choices) {
  const chosen = fields.exchange.selectedOptions[0], value = fields.exchange.value;
  const gone = value && !choices.some(([, query]) => query === value) ? [[chosen.textContent, value]] : [];
  const options = [["Any exchange", ""], ...choices, ...gone];
  update(fields.exchange, options.map(([label, query]) => new Option(label, query)));
  fields.exchange.value = value;
}

// Polling never repeats a search that scans, and leaves alone a list that has been paged through.
export function refreshMessages() {
  if (results.cheap && results.messages.length <= PAGE) return loadFirstPage(results);
}

export async function refreshParked(count) {
  const messages = count > 0 ? (await call("GET", "messages", `state=parked&limit=${PARKED_SHOWN}`)).messages : [];
  byId("parked-card").hidden = messages.length === 0;
  update(byId("parked"), messages.map((message) => element("tr", {}, idCell(message), ...nameCells(message),
    cell(number(message.attempts), "number"), cell(message.last_error ?? "", "reason"), actionsCell(message))));
}

form.onsubmit = (event) => { event.preventDefault(); search(); };
fields.exchange.onchange = fields.state.onchange = search;
byId("more").onclick = () => load({ ...results, cheap: false });
byId("all-parked").onclick = () => searchFor({ state: "parked" });
for (const each of byId("bulk").querySelectorAll("button"))
  each.onclick = () => offerChange(each.value, results.query || "all=true");
addEventListener("changed", () => { byId("detail").close(); loadFirstPage(results); });
