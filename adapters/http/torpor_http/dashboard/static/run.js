// One run: how it stands, what can be done about it, and its timeline.

import { actions } from "./actions.js";
import { api } from "./api.js";
import { h } from "./dom.js";
import { History } from "./history.js";
import { brief, pretty } from "./json.js";
import { address, ago, badge, block, icon, isFinal, turn, waits } from "./parts.js";
import { exact, moment, relative, span } from "./time.js";
import { Timeline } from "./timeline.js";

/** Past this, even a sweep should have woken the run. */
const OVERDUE = 90_000;

export class RunPage {
  constructor({ run: id, page }, shell, before) {
    this.id = this.title = id;
    this.key = `run ${id}`;
    this.shell = shell;
    this.run = before?.key === this.key ? before.run : null;
    this.history = new History(id, page ?? "last");
    this.timeline = new Timeline(this.history, shell.draw);
  }

  async refresh() {
    const run = await api.run(this.id);
    const moved = await this.history.refresh(() => this.timeline.isInUse);
    const changed = moved || run.updated_at !== this.run?.updated_at || run.status !== this.run.status;
    this.run = run;
    const isBehind = this.history.cursor === "last" && this.history.later;
    this.isSettled = ["completed", "cancelled"].includes(run.status) && !isBehind;
    return changed;
  }

  view() {
    const { run, history } = this;
    if (!run) return h("div.loading");
    const page = (cursor) => ({ run: this.id, page: cursor });
    return [
      h("a.crumb", { href: "#" }, icon("back"), "Runs"),
      h("div.heading", {}, h("div.title", {}, h("h1", {}, run.id), badge(run.status)), actions(run, this.shell.hurry)),
      facts(run),
      standing(run),
      h("section.card.timeline", { "aria-label": "Timeline", "aria-busy": String(!history.rows) },
        h("header", {},
          h("h2", {}, "Timeline"),
          (history.earlier || history.later || history.cursor !== "last") && h("nav.pager", { "aria-label": "Pages" },
            turn("First", history.earlier && page("first")),
            turn("Earlier", history.earlier && page(history.earlier)),
            turn("Later", history.later && page(history.later)),
            h("a.button.small", { href: address(page()), onclick: () => this.#catchUp() }, "Latest"),
          ),
        ),
        history.rows ? this.timeline.view(run) : h("div.loading"),
      ),
    ];
  }

  /** The address may say "latest" already, while the page has been held for its reader. */
  #catchUp() {
    if (this.history.cursor === "last") dispatchEvent(new HashChangeEvent("hashchange"));
  }
}

function facts(run) {
  const [began, updated] = [Date.parse(run.created_at), Date.parse(run.updated_at)];
  const fact = (name, ...value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  const aside = (...text) => h("span.muted", {}, " ", text);
  return h("dl.facts", {},
    fact("Workflow", h("a", { href: address({ workflow: run.workflow }) }, run.workflow), run.version && aside(`v${run.version}`)),
    fact("App", run.app),
    run.parent && fact("Parent", h("a", { href: address({ run: run.parent }) }, run.parent)),
    fact("Started", moment(began), aside(ago(run.created_at))),
    isFinal(run) ? fact("Ended", moment(updated), aside(`after ${span(updated - began)}`)) : fact("Last change", ago(run.updated_at)),
    run.progress != null && fact("Progress", h("code", { title: brief(run.progress, 2000) }, brief(run.progress))),
  );
}

function standing(run) {
  const [mark, title, ...more] = describe(run);
  return h("section.standing", { "data-tone": run.status, "aria-label": "State" },
    icon(mark),
    h("div", {}, h("h2", { "aria-live": "polite" }, title), more, overdue(run)),
  );
}

function describe(run) {
  const open = waits(run);
  switch (run.status) {
    case "completed":
      return ["check", "Completed", run.result != null && block(pretty(run.result))];
    case "failed":
      return ["cross", "Failed", block(run.error)];
    case "cancelled":
      return ["stop", "Cancelled"];
    case "stalled":
      return ["alert", "Stalled", block(run.error)];
    case "suspended":
      return ["pause", "Suspended", h("p", {}, "No step starts until it is resumed. ", open && `It has ${open} open.`)];
    case "pending":
      return run.wake_at ? ["clock", "Delayed", until(run)] : ["clock", "Waiting to be picked up"];
    case "running":
      return ["spin", open ? `Running ${open}` : "Running"];
    default:
      return ["moon", open === "sleep" ? "Sleeping" : `Waiting for ${open || "its next wake"}`, until(run)];
  }
}

function until(run) {
  if (!run.wake_at) return h("p", {}, "With no deadline");
  const at = Date.parse(run.wake_at);
  return h("p", {}, "Until ", h("time", { datetime: run.wake_at, title: exact(at) }, moment(at)), `, ${relative(at)}`);
}

function overdue(run) {
  const due = { pending: run.wake_at ?? run.updated_at, waiting: run.wake_at }[run.status];
  const late = due ? Date.now() - Date.parse(due) : 0;
  return late > OVERDUE && h("p", {}, `It has been due for ${span(late)}. Is anything working app "${run.app}"?`);
}
