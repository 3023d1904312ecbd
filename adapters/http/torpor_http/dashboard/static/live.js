// Keeping one page up to date: often while it changes, seldom while it rests, never while hidden.

const QUICKEST = 500;
const SLOWEST = 4000;

export class Live {
  #pause = QUICKEST;
  #timer;
  #busy = false;
  #again = false;
  #stopped = false;

  /** `page.refresh()` says whether anything changed. `done` gets its error, or null. A costly page sets `rest`, its shortest pause. */
  constructor(page, done) {
    this.page = page;
    this.done = done;
    this.#look();
  }

  /** Something has happened, or is about to. */
  hurry() {
    this.#pause = QUICKEST / 2;
    if (this.#busy) this.#again = true;
    else this.#look();
  }

  stop() {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }

  async #look() {
    clearTimeout(this.#timer);
    if (this.#stopped) return;
    this.#busy = true;
    let changed = false;
    let problem = null;
    try {
      changed = await this.page.refresh();
    } catch (error) {
      problem = error;
    }
    this.#busy = false;
    if (this.#stopped) return;
    this.#pause = Math.min(changed ? 2 * QUICKEST : Infinity, this.#pause * 1.5, SLOWEST);
    if (!this.page.isSettled) {
      const pause = Math.max(this.#pause, (!problem && this.page.rest) || 0);
      this.#timer = setTimeout(() => document.hidden || this.#look(), this.#again ? 0 : pause);
    }
    this.#again = false;
    this.done(problem);
  }
}
