// The list of runs: one page of it, by status and workflow.

import { api } from "./api.js";
import { h } from "./dom.js";
import { STATUSES, address, ago, badge, capital, empty, isFinal, turn, waits } from "./parts.js";
import { exact, relative, span } from "./time.js";

const PAGE = 50;
const SHORT_PAGES = 10;

export class RunsPage {
  key = "runs";
  title = "Runs";

  constructor({ status, workflow, cursor }, shell, before) {
    this.filter = { status, workflow };
    this.cursor = cursor;
    this.workflows = before?.workflows;
    // A store's cursors only lead on, so the way back is remembered.
    this.newer = before?.newer ?? new Map();
    if (cursor && cursor === before?.older) this.newer.set(cursor, before.cursor);
    if (cursor !== before?.cursor) scrollTo(0, 0);
  }

  async refresh() {
    const runs = [];
    let cursor = this.cursor;
    for (let pages = 0; pages < SHORT_PAGES; pages++) {
      const page = await api.runs({ ...this.filter, cursor, limit: PAGE - runs.length });
      runs.push(...page.runs);
      cursor = page.cursor;
      if (!cursor || runs.length >= PAGE) break;
    }
    if (!this.workflows?.length) this.workflows = await api.workflows();
    // The run that has the keyboard's focus stays until the focus moves on.
    const focused = document.activeElement.closest("tr")?.dataset.id;
    const held = this.runs?.findIndex((run) => run.id === focused) ?? -1;
    if (held >= 0 && !runs.some((run) => run.id === focused)) {
      const below = new Set(this.runs.slice(held + 1).map((run) => run.id));
      const place = runs.findIndex((run) => below.has(run.id));
      const fresh = await api.run(focused).catch(() => null);
      if (fresh) runs.splice(place < 0 ? runs.length : place, 0, fresh);
    }
    const changed = JSON.stringify(runs) !== JSON.stringify(this.runs);
    [this.runs, this.older] = [runs, cursor];
    return changed;
  }

  view() {
    return [
      h("div.heading", {}, h("h1", {}, "Runs"), this.#workflowFilter()),
      h("nav.tabs", { "aria-label": "Status" }, [undefined, ...STATUSES].map((status) => this.#tab(status))),
      h("section.card", { "aria-busy": String(!this.runs) }, this.runs ? this.#table() : h("div.loading")),
      (this.cursor || this.older) && h("nav.pager", { "aria-label": "Pages" },
        turn("Newest", this.cursor && this.filter),
        turn("Newer", this.newer.has(this.cursor) && { ...this.filter, cursor: this.newer.get(this.cursor) }),
        turn("Older", this.older && { ...this.filter, cursor: this.older }),
      ),
    ];
  }

  #tab(status) {
    const current = status === this.filter.status?.trim().toLowerCase();
    const props = { href: address({ ...this.filter, status }), "aria-current": current && "page", "data-tone": status };
    return h("a", props, capital(status ?? "all"));
  }

  #workflowFilter() {
    const chosen = this.filter.workflow ?? "";
    const names = new Set(["", ...(this.workflows ?? []).map((workflow) => workflow.name), chosen]);
    const onchange = (event) => (location.hash = address({ ...this.filter, workflow: event.target.value }));
    // An attribute cannot undo a choice that a person has made, as the back button must.
    const select = document.getElementById("workflow");
    if (select && !this.runs) select.value = chosen;
    return h("select", { id: "workflow", "aria-label": "Workflow", onchange },
      [...names].map((name) => h("option", { key: name, value: name, selected: name === chosen }, name || "All workflows")),
    );
  }

  #table() {
    if (!this.runs.length) {
      const { status, workflow } = this.filter;
      if (this.older) return empty("None on this page", h("p", {}, "There may be some among the older runs."));
      if (status || workflow) return empty(["No", status, "runs", workflow && `of ${workflow}`].filter(Boolean).join(" "));
      return empty("No runs yet", h("p", {}, "Start one here, or with ", h("code", {}, "torpor start"), "."));
    }
    return h("table.runs", {},
      h("thead", {}, h("tr", {}, ["Run", "Status", "Workflow", "Detail", "Started"].map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", {}, this.runs.map(row)),
    );
  }
}

const row = (run) =>
  h("tr", { key: run.id, "data-id": run.id },
    h("td.id", {}, h("a", { href: address({ run: run.id }), title: run.id }, run.id)),
    h("td.status", {}, badge(run.status)),
    h("td.workflow", {}, run.workflow),
    h("td.detail", {}, detail(run)),
    h("td.age", {}, ago(run.created_at)),
  );

/** Code that does not fit says in one line what it does now. Other causes come first. */
function cause({ id, status, error }) {
  const [first, ...rest] = error.replace(`Run "${id}" is stalled: `, "").split("\n");
  return rest.find((line) => status === "stalled" && line.trim().startsWith("the code now"))?.trim() ?? first;
}

function detail(run) {
  if (run.error) return h("span.trouble", { "data-tone": run.status }, cause(run));
  if (isFinal(run)) return h("span.muted", {}, `after ${span(Date.parse(run.updated_at) - Date.parse(run.created_at))}`);
  const wake = run.wake_at && Date.parse(run.wake_at);
  const when = wake && h("span.muted", { title: exact(wake) }, ` · ${wake > Date.now() ? "wakes" : "due"} ${relative(wake)}`);
  return [waits(run), when];
}
