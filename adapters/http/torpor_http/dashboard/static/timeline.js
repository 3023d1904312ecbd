// Drawing a page of history: a row for each call, on one time axis, with details on request.

import { Axis } from "./axis.js";
import { h } from "./dom.js";
import { pretty } from "./json.js";
import { block, icon, isFinal, runLink } from "./parts.js";
import { bars, duration, look, otherRun, remark } from "./rows.js";
import { session } from "./session.js";
import { exact, moment, span } from "./time.js";

/** One commit may hold a fan-out of thousands. Past this many rows, the middle is folded, but for its trouble. */
const MOST = 300;
const MOST_TROUBLED = 50;
const VALUES = { started: "Arguments", signalled: "Payload", asked: "Payload", answered: "Answer", reported: "Progress" };

export class Timeline {
  #expanded = new Map();
  #most = MOST;

  /** `fork` is given the position of a call. */
  constructor(history, draw, fork) {
    this.history = history;
    this.draw = draw;
    this.fork = fork;
  }

  /** Whether replacing the rows would take something from under the reader. */
  get isInUse() {
    const inside = document.activeElement.closest(".calls") || !getSelection().isCollapsed;
    return Boolean(inside) || scrollY > 0 || [...this.#expanded.values()].includes(true);
  }

  view({ run, mismatch }) {
    const { rows, later } = this.history;
    if (!rows.length) return h("p.note", {}, "Nothing on this page.");
    const folded = Math.max(rows.length - this.#most, 0);
    const head = folded ? rows.slice(0, this.#most - MOST / 2) : rows;
    const tail = rows.slice(head.length + folded);
    const isMismatch = (row) => row.isCall && row.first.call === mismatch?.call;
    const troubled = rows.slice(head.length, head.length + folded).filter((row) => row.last.error || isMismatch(row)).slice(0, MOST_TROUBLED);
    const hidden = folded - troubled.length;
    const shown = [...head, ...troubled, ...tail];

    const isLive = !later && !isFinal(run);
    const latest = shown.reduce((at, row) => Math.max(at, row.last.at, row.heartbeat?.at ?? 0), 0);
    const edge = isLive ? Math.max(latest, Date.now()) : latest;
    const pieces = new Map(shown.map((row) => [row, bars(row, edge, isLive)]));
    const axis = new Axis([edge, ...[...pieces.values()].flat().flatMap(({ from, to }) => [from, to])]);
    const now = isLive && edge;
    const ifOpen = later ? "goes on past this page" : isFinal(run) && "never finished";
    const line = (row) => this.#row(row, { axis, now, ifOpen, pieces: pieces.get(row), mismatch: isMismatch(row) && mismatch });

    const unfold = () => {
      this.#most += MOST;
      this.draw();
    };
    return h("div.chart", {},
      ruler(axis, shown[0].first.at, now),
      h("ol.calls", {},
        head.map(line),
        hidden > 0 && h("li.fold", {},
          h("button.small", { onclick: unfold }, `Show more of the ${hidden.toLocaleString()} rows between`),
        ),
        troubled.map(line),
        tail.map(line),
      ),
    );
  }

  #row(row, { axis, now, ifOpen, pieces, mismatch }) {
    const { mark, tone, words } = { ...look(row, now), ...(mismatch && { mark: "alert", tone: "stalled" }) };
    const other = otherRun(row);
    const took = duration(row, now);
    const isExpanded = this.#expanded.get(row.key) ?? row.last.type === "failed";
    const toggle = () => {
      this.#expanded.set(row.key, !isExpanded);
      this.draw();
    };
    return h("li", { key: row.key, "data-tone": tone, class: row.isOpen && now && "open" },
      h("div.line", {},
        h("span.position", {}, row.isCall && row.first.call),
        h("div.label", {},
          h("button", { "aria-expanded": String(isExpanded), onclick: toggle }, icon(mark), h("span", {}, words, " ", h("b", {}, row.first.name))),
          other && runLink(other),
          h("span.remark", {}, mismatch ? mismatch.now : remark(row, ifOpen)),
        ),
        h("div.track", { "aria-hidden": "true" },
          pieces.map(({ shape, from, to, tone }) => h("i", { class: shape, "data-tone": tone, style: axis.style(from, to) })),
        ),
        h("span.took", {}, typeof took === "number" && (took || !row.isOpen) && span(took)),
      ),
      isExpanded && details(row, !session.isReadOnly && this.fork),
    );
  }
}

function ruler(axis, start, now) {
  const band = ({ from, to, length }) => {
    const width = axis.percent(to) - axis.percent(from);
    const words = span(length);
    const label = width > 1.7 * words.length ? words : width > 5.5 && words.split(" ")[0];
    return h("i.gap", { style: axis.style(from, to) }, label);
  };
  return h("div.ruler", { "aria-hidden": "true" },
    h("span.from", {}, `From ${moment(start)}`, axis.gaps.length > 0 && " · long waits are drawn short"),
    h("div.scale", {}, axis.gaps.map(band), now && h("i.now", { style: axis.style(now) }, h("span", {}, "now"))),
  );
}

function details({ first, last, attempts, heartbeat, isCall, isOpen, forkAt }, fork) {
  const entry = (name, ...content) => [h("dt", {}, name), h("dd", {}, content)];
  const isWhole = !isCall || first.type === "called";
  const failure = (event) => [h("p.error", {}, event.error), event.traceback && block(event.traceback)];
  const attempt = ({ number, from, ending, isWhole }) => {
    const took = ending && isWhole ? ` after ${span(ending.at - from)}` : "";
    const how = !ending ? "Began" : ending.error ? "Failed" : ending.type === "dropped" ? "Cancelled" : "Succeeded";
    const when = h("span.muted", {}, ` · ${exact(ending?.at ?? from)}`);
    return entry(number ? `Attempt ${number}` : "Attempt", h("p", {}, how, took, when), ending?.error && failure(ending));
  };
  const deadline = isOpen ? last.until : first.type === "called" && first.until;
  return h("dl.details", {},
    entry(isCall ? "Began" : "At", isWhole ? exact(first.at) : "On an earlier page"),
    isCall && !isOpen && entry("Ended", exact(last.at)),
    deadline && entry(last.type === "retrying" ? "Next attempt" : "Until", exact(deadline)),
    attempts.map(attempt),
    heartbeat && entry("Heartbeat", h("p.muted", {}, exact(heartbeat.at)), block(pretty(heartbeat.value))),
    last.error && attempts.at(-1)?.ending !== last && entry("Error", failure(last)),
    !isOpen && last.value != null && entry(VALUES[last.type] ?? "Result", block(pretty(last.value))),
    isCall && fork && entry("Again", h("button.small", { onclick: () => fork(forkAt) }, icon("fork"), "Fork from here")),
  );
}
