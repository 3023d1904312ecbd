// A table of runs, each with a few words on how it stands.

import { h } from "./dom.js";
import { ago, badge, counted, flag, isFinal, runLink, table, waits } from "./parts.js";
import { exact, relative, span } from "./time.js";

/** `blockers` has, by a run's id, the stalled run that it waits for. */
export const runsTable = (runs, blockers = new Map()) =>
  table("runs", ["Run", "Status", "Workflow", "Detail", "Started"], runs.map((run) =>
    h("tr", { key: run.id, "data-id": run.id },
      h("td.id", {}, runLink(run.id)),
      h("td.status", {}, badge(run.status)),
      h("td.workflow", {}, run.workflow),
      h("td.detail", {}, flags(run, blockers.has(run.id)), detail(run, blockers.get(run.id))),
      h("td.age", {}, ago(run.created_at)),
    ),
  ));

/** What its status does not say. */
export const flags = (run, isBlocked) => [
  run.overdue_since && flag("failed", "Overdue"),
  run.has_new_message && flag("signal", "Unread"),
  run.cancelling && flag("suspended", "Cleaning up"),
  run.handling && flag("suspended", "Handling an error"),
  run.failing && flag("failed", "Failing"),
  isBlocked && flag("stalled", "Blocked"),
];

const trouble = (tone, ...text) => h("span.trouble", { "data-tone": tone }, text);

function detail(run, blocker) {
  if (run.status === "stalled") return trouble("stalled", run.cause);
  if (run.error) return trouble("failed", run.error.split("\n")[0]);
  if (isFinal(run)) return h("span.muted", {}, `after ${span(Date.parse(run.updated_at) - Date.parse(run.created_at))}`);
  if (blocker) return trouble("stalled", `waits for ${blocker}, which is stalled`);
  if (run.failing) return trouble("failed", `${run.failing.name}, ${counted(run.failing.attempts, "attempt")}: ${run.failing.error}`);
  return [waits(run), nextDeadline(run)];
}

/** Of several waits, it names the one that the time belongs to. */
function nextDeadline(run) {
  if (!run.wake_at) return null;
  const at = Date.parse(run.wake_at);
  const first = run.waits.find((wait) => wait.until === run.wake_at);
  const isOneOfSeveral = first && run.waits.some((wait) => wait.what !== first.what);
  const words = at < Date.now() ? "due" : isOneOfSeveral ? `${first.what} ends` : "wakes";
  return h("span.muted", { title: exact(at) }, ` · ${words} ${relative(at)}`);
}
