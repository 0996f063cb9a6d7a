// The dialog that confirms a cancel, release or reschedule, runs it, and says what came of it.
import { call, parameter } from "./api.js";
import { button, byId, countOf, number } from "./view.js";

const VERBS = {
  release: { label: "Release", done: "Released", effect: "Released messages are sent to the broker now." },
  reschedule: { label: "Reschedule", done: "Rescheduled", effect: "Give a duration from now, or a time." },
  cancel: { label: "Cancel", done: "Cancelled", effect: "Cancelled messages are gone for good." },
};
const dialog = byId("change"), go = byId("change-go");
const say = (...lines) => { byId("change-text").textContent = lines.filter(Boolean).join("\n"); };
let current = null;  // what the dialog is open for; closing it stops a long change

byId("change-close").onclick = () => dialog.close();

function outcome(verb, total) {
  return [
    `${VERBS[verb].done} ${countOf(total.changed, "message")}.`,
    total.in_flight && `Already on the way to the broker or gone, and not changed: ${number(total.in_flight)}.`,
    total.already_due && `Already due: ${number(total.already_due)}.`,
    total.paused && `Held by a pause until it is lifted: ${number(total.paused)}.`,
  ];
}

async function run(change) {
  const { verb, query } = change, total = { changed: 0, in_flight: 0, already_due: 0, paused: 0 };
  const to = verb === "reschedule" && parameter("to", byId("change-to").value.trim());
  go.disabled = true;
  try {
    for (let cursor = ""; cursor !== null && dialog.open && current === change;) {
      const answer = await call("POST", verb, query, to, parameter("cursor", cursor));
      for (const name in total) total[name] += answer[name] ?? 0;
      cursor = answer.cursor;
      if (current !== change) break;
      say(...outcome(verb, total), cursor && "Still working. Closing this stops it.");
      go.hidden = byId("change-when").hidden = true;
    }
  } catch (error) {
    say(...(go.hidden ? outcome(verb, total) : []), error.message);
    go.disabled = false;
  }
  dispatchEvent(new Event("changed"));
}

export async function offerChange(verb, query) {
  const change = current = { verb, query };
  const { label, effect } = VERBS[verb];
  byId("change-title").textContent = label;
  byId("change-when").hidden = verb !== "reschedule";
  byId("change-to").required = verb === "reschedule";
  byId("change-form").onsubmit = (event) => { event.preventDefault(); run(change); };
  Object.assign(go, { hidden: false, disabled: true, textContent: `${label} messages`,
    className: verb === "cancel" ? "danger" : "primary" });
  say("Counting…");
  dialog.showModal();
  try {
    // A cancel would touch every match, so its dry run counts them for all three verbs.
    const { changed, in_flight: inFlight, cursor } = await call("POST", "cancel", query, "dry_run=true");
    if (current !== change) return;
    const count = changed + inFlight;
    say(`${cursor ? "At least " : ""}${countOf(count, "message")} ${count === 1 ? "matches" : "match"}.`, effect);
    go.disabled = count === 0 && !cursor;
  } catch (error) {
    say(error.message);
  }
}

export const changeButtons = ({ id }) => Object.entries(VERBS).map(([verb, { label }]) =>
  button(label, id, () => offerChange(verb, `id=${id}`), verb === "cancel" ? "danger" : ""));
