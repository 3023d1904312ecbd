// What can be done to a run. Whatever cannot be taken back asks first.

import { api } from "./api.js";
import { FieldErrors, VERBATIM, ask, choice, field, randomId } from "./dialog.js";
import { h } from "./dom.js";
import { address, icon, isFinal, toast } from "./parts.js";
import { session } from "./session.js";
import { awaited, signal } from "./signal.js";
import { unreadNames } from "./state.js";

/** Suspend and Resume share a place, so after either the button rests for this long. */
const REST = 800;
let isResting = false;

/** `back` is where to go once the run has been deleted. */
export function actions(standing, shell, back) {
  if (session.isReadOnly) return null;
  const { run } = standing;
  const done = (text) => {
    toast(text);
    shell.hurry();
  };
  const button = (label, mark, onclick, props) => h("button", { key: label, onclick, ...props }, icon(mark), label);
  const isStuck = run.status === "stalled" || run.status === "failed";
  const isPaused = willBeSuspended(run);
  const wantsSignal = run.status === "waiting" && awaited(run).some((name) => !run.unread.includes(name));
  return h("div.actions", {},
    isStuck && !standing.retry_refusal && button("Retry", "retry", () => retry(standing, done), { class: "primary" }),
    !isFinal(run) && button("Signal", "signal", () => signal(standing, shell.hurry), { class: wantsSignal && "primary" }),
    !isFinal(run) && !isStuck && button(isPaused ? "Resume" : "Suspend", isPaused ? "play" : "pause", () => pause(run, done, shell.draw), {
      key: "pause",
      "aria-disabled": String(isResting),
    }),
    isFinal(run)
      ? button("Delete", "cross", () => remove(run, back), { class: "wary" })
      : button("Cancel", "stop", () => cancel(run, done), { class: "wary" }),
  );
}

const named = (id) => h("b", {}, id);
const warning = (...content) => h("div.warning", {}, content);

/** The last request counts, even if nothing has read it. */
function willBeSuspended(run) {
  const asked = run.unread.findLast((name) => name === "suspend" || name === "resume");
  return asked && run.has_new_message ? asked === "suspend" : run.status === "suspended";
}

async function pause(run, done, draw) {
  if (isResting) return;
  isResting = true;
  draw();
  const isPaused = willBeSuspended(run);
  try {
    await api.steer(run.id, isPaused ? "resume" : "suspend");
    done(isPaused ? "Resumed" : "No new step will start");
  } catch (error) {
    toast(error.message, "failed");
  }
  setTimeout(() => {
    isResting = false;
    draw();
  }, REST);
}

function cancel(run, done) {
  const isStalled = run.status === "stalled";
  ask({
    title: "Cancel this run?",
    verb: isStalled ? "Cancel without clean-up" : "Cancel the run",
    dismiss: "Keep it",
    isDangerous: true,
    body: () =>
      isStalled
        ? h("p", {}, named(run.id), " is stalled, so its clean-up steps cannot run. It ends at once, and cannot be resumed.")
        : [
            h("p", {}, named(run.id), " runs its clean-up steps and ends. It cannot be resumed."),
            run.cancelling && warning("It has taken a cancel already, and is cleaning up."),
            run.unread.length > 0 && warning(`Waiting to be read before this cancel: ${unreadNames(run)}. The run may act on that first.`),
            choice("force", "Force", "End it at once, and run none of its code."),
          ],
    async submit({ force }) {
      const isForced = isStalled || Boolean(force);
      await api.steer(run.id, "cancel", { force: isForced });
      done(isForced ? "Cancelled" : "Asked to cancel");
    },
  });
}

function retry({ run: opened, mismatch }, done) {
  let run = opened;
  const hasCancel = () => run.unread.includes("cancel");
  ask({
    title: "Retry this run?",
    verb: "Retry the run",
    body: (_, errors) => [
      h("p", {}, named(run.id), run.status === "stalled"
        ? " is tried against today's code. If it still does not fit, it stalls again and loses nothing."
        : " goes on from its failure, with fresh attempts. Steps that finished do not run again."),
      mismatch && choice("accept", "Accept changed arguments", "Steps keep their recorded results, though the code now passes other arguments."),
      run.unread.length > 0 && warning(
        h("p", {}, `It will then read: ${unreadNames(run)}.`),
        hasCancel() && choice("anyway", "Carry out the cancel", "A cancel is waiting, so this retry ends the run.", errors.get("anyway")),
      ),
    ],
    async submit({ accept, anyway }) {
      run = await api.run(run.id);
      if (hasCancel() && !anyway) throw new FieldErrors(new Map([["anyway", "Nothing was done. Tick this to retry it."]]));
      await api.steer(run.id, "retry", { accept: Boolean(accept) });
      done("Asked to try again");
    },
  });
}

function remove(run, back) {
  ask({
    title: "Delete this run?",
    verb: "Delete the run",
    dismiss: "Keep it",
    isDangerous: true,
    body: () => h("p", {}, named(run.id), " and its history are removed for good. Starting its id again makes a new run."),
    async submit(_, { isOpen }) {
      await api.delete(run.id);
      toast("Deleted");
      if (isOpen()) location.replace(back);
    },
  });
}

export function fork(id, position) {
  // Made once, so that trying again after a lost reply makes no second fork.
  const madeId = `${[...id].slice(0, 200).join("")}-fork-${randomId().slice(0, 6)}`;
  ask({
    title: "Fork this run?",
    verb: "Start the fork",
    body: () => [
      h("p", {}, "A new run keeps the outcomes that ", named(id), " had before this call, and goes on under today's code. The original is untouched."),
      warning("This call and all that follow run again, with new keys. A payment among them is made a second time."),
      field("From call", "calls made together are forked together", h("input", { name: "at", value: position, inputmode: "numeric", ...VERBATIM })),
      field("New run id", "optional", h("input", { name: "run", placeholder: madeId, ...VERBATIM })),
    ],
    async submit(values, { isOpen }) {
      const made = await api.fork(id, values.at.trim(), values.run.trim() || madeId);
      toast(`Started ${made}`);
      if (isOpen()) location.hash = address({ run: made });
    },
  });
}
