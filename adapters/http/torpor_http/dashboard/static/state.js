// The top of a run's page: how it stands, and whatever its status does not say.

import { h } from "./dom.js";
import { pretty } from "./json.js";
import { MOST_WAITS, address, banner, block, counted, deadline, lateWarning, tally, waits } from "./parts.js";

const UNREAD_SHOWN = 10;

export function state(standing) {
  const [mark, title, ...more] = describe(standing);
  return banner("State", standing.run.status, mark, title, more);
}

export function notices({ run, blocked_by: blocker }) {
  return [
    run.overdue_since && lateWarning(run.app, run.overdue_since, "This run"),
    run.unread.length > 0 && unread(run),
    run.cancelling && banner("Clean-up", "suspended", "stop", "Cleaning up", h("p", {}, "It has taken a cancel, and ends when its clean-up does.")),
    run.handling && banner("Handling", "suspended", "alert", `Handling ${run.handling}`, h("p", {}, "It is cleaning up after that error, or recovering from it.")),
    run.failing && failing(run.failing),
    blocker && banner("Blocked", "stalled", "alert", "It waits for a run that is stalled",
      h("p", {}, h("a", { href: address({ run: blocker }) }, blocker), " must be mended or cancelled first."),
    ),
  ];
}

/** "decision ×2, cancel" */
export function unreadNames(run) {
  const names = tally(run.unread);
  return names.slice(0, UNREAD_SHOWN).join(", ") + (names.length > UNREAD_SHOWN ? ", and more" : "");
}

function unread(run) {
  const isOver = run.status === "completed" || run.status === "cancelled";
  const title = `${isOver ? "Never read" : "Waiting to be read"}: ${unreadNames(run)}`;
  return banner("Unread", "signal", "signal", title, h("p", {}, whyUnread(run)));
}

function whyUnread(run) {
  if (run.status === "completed" || run.status === "cancelled") return "The run ended first.";
  if (run.status === "stalled" || run.status === "failed") return "The run reads these, oldest first, if it goes on or is retried.";
  if (run.has_new_message) return `Nothing working app "${run.app}" has picked this up yet. There is no need to send it again.`;
  if (run.status === "suspended") return "The run reads these once it is resumed.";
  return "The run takes a signal when its code waits for that name.";
}

function failing({ name, attempts, error, others }) {
  const title = `Step ${name} has failed ${attempts === 1 ? "once" : counted(attempts, "time")}`;
  return banner("Failing step", "failed", "retry", title,
    h("p.error", {}, error),
    others > 0 && h("p", {}, `Also failing: ${counted(others, "other step")}.`),
  );
}

function describe(standing) {
  const { run } = standing;
  const open = waits(run);
  switch (run.status) {
    case "completed":
      return ["check", "Completed", run.result != null && block(pretty(run.result))];
    case "failed":
      return ["cross", "Failed", standing.culprits.map(culprit), block(run.error), standing.retry_refusal && h("p", {}, standing.retry_refusal)];
    case "cancelled":
      return ["stop", "Cancelled"];
    case "stalled":
      return ["alert", "Stalled", standing.mismatch && mismatch(standing.mismatch), block(run.error)];
    case "suspended":
      return ["pause", "Suspended", h("p", {}, "No step starts until it is resumed. ", open && `It has ${open} open.`)];
    case "pending":
      return run.wake_at ? ["clock", "Delayed", h("p", {}, "Until ", deadline(run.wake_at))] : ["clock", "Waiting to be picked up"];
    case "running":
      return ["spin", open ? `Running ${open}` : "Running", run.waits.some((wait) => wait.until) && eachWait(standing)];
    default:
      return ["moon", open === "sleep" ? "Sleeping" : `Waiting for ${open || "its next wake"}`, eachWait(standing)];
  }
}

const culprit = ({ call, kind, name }) => h("p", {}, `At call ${call}, ${kind === "call" ? "child" : kind} `, h("b", {}, name));

function mismatch({ call, recorded, arguments: names }) {
  const changed = names.map((name, index) => [index > 0 && ", ", h("mark", {}, name)]);
  const how = names.length ? [", now gets another value for ", changed] : ", is not what the code now does";
  return h("p.mismatch", {}, `Call ${call}, `, h("b", {}, recorded), how, ".");
}

/** Waits that are alike, to the minute, share a line. */
function eachWait({ run, queues }) {
  const alike = [...Map.groupBy(run.waits, ({ what, until }) => `${what} ${until?.slice(0, 16)}`).values()];
  const line = ([{ what, until }, ...rest]) => {
    const queue = queues.find(({ name }) => what === `limit ${name}`);
    const place = queue && `Place ${queue.place} of ${queue.waiting} in the queue${queue.key && ` for ${queue.key}`}`;
    const [timed, untimed] = what.startsWith("step ") ? ["Next attempt ", "Under way"] : ["Until ", "With no deadline"];
    return h("li", {},
      alike.length > 1 && h("b", {}, what, rest.length > 0 && ` ×${rest.length + 1}`),
      h("span.muted", {}, place ?? (until ? [timed, deadline(until)] : untimed)),
    );
  };
  return h("ul.waits", {}, alike.map(line), run.waits.length >= MOST_WAITS && h("li.muted", {}, "The timeline has any others."));
}
