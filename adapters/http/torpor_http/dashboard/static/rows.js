// What one row of the timeline says, and the bars that stand for it.

import { brief } from "./json.js";
import { relative, span } from "./time.js";

// Each has an icon, a tone, and the words before its name.
const CALLS = {
  step: ["check", "completed", ""],
  sleep: ["moon", "waiting", "Sleep"],
  signal: ["clock", "signal", "Wait for"],
  promise: ["key", "signal", "Make a promise"],
  result: ["clock", "signal", "Wait for a promise"],
  call: ["child", "child", "Call"],
  spawn: ["child", "child", "Spawn"],
  hold: ["key", "signal", "Hold"],
  send: ["send", "signal", "Send"],
  event: ["clock", "signal", "Wait for event"],
  publish: ["send", "signal", "Publish"],
};
const EVENTS = {
  started: ["play", "pending", "Started"],
  signalled: ["signal", "signal", "Signal"],
  asked: ["signal", "signal", "Question"],
  answered: ["send", "signal", "Answer"],
  rejected: ["alert", "stalled", "Rejected"],
  reported: ["note", "pending", "Progress"],
  patched: ["note", "pending", "Patch"],
  suspended: ["pause", "suspended", "Suspended"],
  resumed: ["play", "suspended", "Resumed"],
  cancelling: ["stop", "cancelled", "Asked to cancel"],
  retried: ["retry", "stalled", "Retried"],
  completed: ["flag", "completed", "Completed"],
  failed: ["cross", "failed", "Failed"],
  cancelled: ["stop", "cancelled", "Cancelled"],
};
const STATES = {
  raised: ["cross", "failed"],
  dropped: ["stop", "cancelled"],
  retrying: ["retry", "stalled"],
};

export function look({ first, last, isCall, isOpen }, isLive) {
  const [mark, tone, words] = isCall ? CALLS[first.kind] : EVENTS[first.type];
  const isQueued = last.type === "called" || last.type === "postponed";
  const unfinished = isLive ? [isQueued ? "clock" : "spin", "running"] : ["clock", "pending"];
  const state = (last.unused ? ["alert", "stalled"] : STATES[last.type]) ?? (isOpen && first.kind === "step" ? unfinished : [mark, tone]);
  return { mark: state[0], tone: state[1], words };
}

/** The id of the run that this call started, or sent a signal to. */
export function otherRun({ first, last }) {
  if (first.type === "called") return first.value;
  return first.kind === "spawn" && last.type === "returned" ? last.value : null;
}

/** How long it took, or has taken by `now`. Null for a moment, or if the page lacks an end of it. */
export function duration({ first, last, isCall, isOpen }, now) {
  if (!isCall || first.kind === "promise" || !["called", "attempted"].includes(first.type)) return null;
  if (!isOpen) return last.at - first.at;
  return now && Math.round((now - first.at) / 1000) * 1000;
}

/** A few words on how it stands or what it gave. `ifOpen` is for a page that ends before the present. */
export function remark(row, ifOpen) {
  const { first, last, attempts, heartbeat } = row;
  const tries = attempts.at(-1)?.number ?? 1;
  const words = [];
  if (row.isOpen) {
    if (ifOpen) words.push(ifOpen);
    else if (last.type === "retrying") words.push(`attempt ${tries + 1} ${relative(last.until)}`);
    else if (last.until) words.push(`${first.kind === "sleep" ? "wakes" : "times out"} ${relative(last.until)}`);
    else if (tries > 1) words.push(`attempt ${tries}`);
    if (heartbeat?.value != null) words.push(brief(heartbeat.value));
  } else {
    if (tries > 1) words.push(`${tries} attempts`);
    if (last.type === "expired") words.push("timed out");
    if (last.unused) words.push("succeeded after the workflow had stopped waiting");
    if (last.type === "dropped") words.push("cancelled");
    const late = first.kind === "sleep" && last.type === "returned" && first.until ? last.at - first.until : 0;
    if (late >= 1000) words.push(`woke ${span(late)} late`);
    if (last.type === "started") words.push(Object.entries(last.value).map(([name, value]) => `${name}=${brief(value, 60)}`).join(" "));
    else if (last.value != null && !["spawn", "promise"].includes(first.kind)) words.push(brief(last.value));
  }
  if (last.error) words.push(last.error.split("\n")[0].slice(0, 200));
  return words.join(" · ");
}

/** `{shape, from, to, tone}` for each piece. An open call is drawn up to `edge`, and beyond if `isLive`. */
export function bars(row, edge, isLive) {
  const { first, last, attempts } = row;
  if (!row.isCall || first.kind === "promise") return [{ shape: "point", from: first.at, to: first.at }];
  const end = row.isOpen ? edge : last.at;
  const pieces = [{ shape: first.kind === "step" ? "thread" : "span", from: first.at, to: end }];
  for (const [index, { from, ending }] of attempts.entries()) {
    const to = ending?.at ?? attempts[index + 1]?.from ?? end;
    pieces.push({ shape: "span", from, to, tone: ending?.error && "failed" });
  }
  if (row.isOpen && isLive && last.until > edge) pieces.push({ shape: "ahead", from: edge, to: last.until });
  return pieces;
}
