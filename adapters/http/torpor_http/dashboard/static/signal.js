// Sending a signal, from a form made of the type that the run waits for.
//
// The API only accepts a signal: the run takes or rejects it later. So the form first warns of what
// would surprise its sender, and afterwards watches for a moment, to say what became of the signal.

import { api } from "./api.js";
import { FieldErrors, VERBATIM, ask, choice, field, randomId } from "./dialog.js";
import { h } from "./dom.js";
import { Field } from "./form.js";
import { isFinal, toast } from "./parts.js";

const LOOKS = [100, 200, 400, 800, 1500];

export const awaited = (run) => [...new Set(run.waiting_on.filter((wait) => wait.startsWith("signal ")).map((wait) => wait.slice(7)))];

export function signal(opened, hurry) {
  const { id } = opened.run;
  const names = awaited(opened.run);
  /** By name and payload. The same signal keeps its key, so after a lost reply it is delivered once. */
  const sendings = new Map();
  let latest = opened.run;
  let name = names[0] ?? "";
  let asJson = false;

  function payloadField() {
    const schema = Object.hasOwn(opened.signal_schemas, name) ? opened.signal_schemas[name] : null;
    return new Field({ name: "payload", label: "Payload", schema: schema ?? {}, isRequired: Boolean(schema) && schema.type !== "null", asJson: asJson || !schema });
  }

  function body(redraw, errors) {
    const payload = payloadField();
    const warning = name && doubts(latest, name);
    const rename = ({ target: { value } }) => {
      name = names.includes(value) ? value : value.trim();
      redraw();
    };
    const switchForm = () => {
      asJson = !asJson;
      redraw();
    };
    return [
      h("p", {}, "To ", h("b", {}, id)),
      field("Name", names.length > 1 && `it waits for ${names.join(", ")}`,
        h("input", { name: "signal", value: names[0], list: "signals", required: true, oninput: rename, ...VERBATIM }), errors.get("signal"),
      ),
      h("datalist", { id: "signals" }, names.map((each) => h("option", { value: each }))),
      warning && h("div.warning", { key: warning }, h("p", {}, warning), choice("anyway", "Send it anyway", null, errors.get("anyway"))),
      h("div.fields", { key: JSON.stringify(payload.schema) }, payload.view(errors, names.length > 0)),
      (asJson || payload.kind === "group") && h("button.link", { type: "button", onclick: switchForm }, asJson ? "Use the fields" : "Write it as JSON"),
    ];
  }

  async function submit(values) {
    const errors = new Map();
    if (/^\.{0,2}$/.test(name)) errors.set("signal", name ? `A signal sent from here cannot be called "${name}".` : "This is required.");
    const payload = payloadField();
    const json = JSON.stringify(payload.read(values, errors) ?? null);
    if (errors.size) throw new FieldErrors(errors);
    const sent = { name, text: `${name}\n${json}` };
    if (!sendings.has(sent.text)) {
      const seen = doubts(latest, name);
      const { end } = await api.history(id, "last", 1);
      latest = await api.run(id);
      const now = doubts(latest, name);
      if (now && (now !== seen || !values.anyway)) throw new FieldErrors(new Map([["anyway", "Nothing was sent. Tick this to send it."]]));
      sendings.set(sent.text, { key: randomId(), from: end, isAlone: !latest.unread.includes(name) });
    }
    const sending = sendings.get(sent.text);
    await api.signal(id, sent.name, json, sending.key);
    hurry();
    const fate = await watch(id, sent.name, sending).catch(() => ({ words: `${sent.name} was accepted. It is not known whether the run has read it.` }));
    hurry();
    if (!fate.rejection) return toast(fate.words, fate.isTaken ? "completed" : "stalled");
    sendings.delete(sent.text);
    const message = `The run rejected it: ${fate.rejection}`;
    const blamed = payload.blame(message);
    throw blamed ? new FieldErrors(new Map([[blamed, message]])) : new Error(message);
  }

  ask({ title: "Send a signal", verb: "Send", body, submit });
}

/** Why this signal may not do what its sender expects. */
function doubts(run, name) {
  if (isFinal(run)) return null; // The API says so.
  const waitsFor = awaited(run);
  return [
    run.unread.includes(name) && `An earlier "${name}" is waiting to be read, and the run takes that one first.`,
    run.unread.includes("cancel") && "A cancel is waiting to be read, and comes before this signal.",
    !waitsFor.includes(name) && `The run is not waiting for "${name}"${waitsFor.length ? `, but for ${waitsFor.join(", ")}` : ""}. The signal stays unread unless it does later.`,
  ].filter(Boolean).join(" ");
}

/** What became of a signal within a few seconds. Behind another of its name, a rejection may be that one's. */
async function watch(id, name, { from, isAlone }) {
  for (const pause of LOOKS) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    const run = await api.run(id);
    if (!run.unread.includes(name)) {
      const { events } = await api.history(id, from, 100);
      const rejected = events.find((event) => event.type === "rejected" && event.name === name);
      if (!rejected) return { words: `The run took ${name}`, isTaken: true };
      return isAlone ? { rejection: rejected.error } : { words: `The run rejected a signal ${name}. See its timeline.` };
    }
    if (isFinal(run)) return { words: `The run ended without reading ${name}` };
    if (!run.has_new_message) break;
  }
  return { words: `${name} is waiting to be read` };
}
