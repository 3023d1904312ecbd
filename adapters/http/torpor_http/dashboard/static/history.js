// One page of a run's history, folded into a row for each call, and followed as it grows.

import { api } from "./api.js";

const COMMITS = 50;
const FULL = 150;
const KEPT_ATTEMPTS = 200;
const ENDINGS = new Set(["returned", "raised", "expired", "dropped"]);
const TURNS = new Set(["returned", "raised", "expired", "cancelling", "retried", "attempted"]);

export class History {
  #open = new Map();
  #end;
  #journal;
  /** The first of the calls that were made together with the last one. */
  #turn;

  /** `cursor` is "first", "last", or one that the API gave. */
  constructor(id, cursor) {
    this.id = id;
    this.cursor = cursor;
  }

  /** Whether anything changed. A full page is turned, unless `isInUse()`: then it stays as it is. */
  async refresh(isInUse) {
    if (!this.rows) return this.#load();
    if (this.later) return this.cursor === "last" && !isInUse() && this.#load();
    const page = await api.history(this.id, this.#end, COMMITS);
    if (page.journal !== this.#journal) {
      this.cursor = "last";
      return this.#load();
    }
    if (this.rows.length >= FULL && page.events.length) this.later = this.#end;
    else this.#add(page);
    return page.events.length > 0;
  }

  async #load() {
    const page = await api.history(this.id, this.cursor === "first" ? null : this.cursor, COMMITS);
    this.rows = [];
    this.earlier = page.earlier;
    this.#journal = page.journal;
    this.#open.clear();
    this.#turn = null;
    this.#add(page);
    return true;
  }

  #add(page) {
    this.later = page.later;
    this.#end = page.end;
    for (const event of page.events) {
      this.#fold({ ...event, at: Date.parse(event.at), until: event.until && Date.parse(event.until) });
    }
  }

  /** A row's `last` is its latest event but for heartbeats. A page may begin after a call did. */
  #fold(event) {
    const isCall = event.call != null && event.type !== "rejected";
    if (event.type === "called") this.#turn ??= event.call;
    else if (TURNS.has(event.type)) this.#turn = null;
    let row = isCall && event.type !== "called" && this.#open.get(event.call);
    if (!row) {
      const key = `${this.#journal} ${this.earlier} ${this.rows.length}`;
      row = { key, first: event, last: event, isCall, attempts: [], forkAt: event.type === "called" ? this.#turn : event.call };
      this.rows.push(row);
      if (isCall) this.#open.set(event.call, row);
    }
    if (!isCall) return;
    if (event.type === "heartbeat") row.heartbeat = event;
    else row.last = event;
    row.isOpen = !ENDINGS.has(event.type);
    if (!row.isOpen) this.#open.delete(event.call);
    if (event.kind === "step") foldAttempt(row.attempts, event);
  }
}

function foldAttempt(attempts, event) {
  if (event.type === "called") return;
  let attempt = attempts.at(-1);
  if (event.type === "postponed") {
    attempts.pop(); // It did not begin after all.
    return;
  }
  if (event.type === "attempted" || !attempt) {
    attempt = { number: event.attempt, from: event.at, isWhole: event.type === "attempted" };
    if (attempts.push(attempt) > KEPT_ATTEMPTS) attempts.shift();
  }
  if (event.type !== "attempted" && event.type !== "heartbeat") attempt.ending ??= event;
}
