// What a page imports: `const torpor = await boot()` starts Python and the workflow's entry file.

import { Database } from "./indexeddb.js";
import { loadPyodide } from "./pyodide.mjs";

const here = (name) => new URL(name, import.meta.url).href;

async function download(name, options) {
  const reply = await fetch(here(name), options);
  if (!reply.ok) throw new Error(`Cannot load ${reply.url}: HTTP ${reply.status}.`);
  return reply;
}

/**
 * The runs of the app, from any tab. Values are plain JSON, and times ISO 8601 text.
 *
 * It fires "change" when any tab changes a run, and when this tab becomes the working one. A
 * refused call rejects with an Error whose `name` is Torpor's, such as "RunConflict".
 */
class Torpor extends EventTarget {
  #tab;

  constructor(pyodide, tab) {
    super();
    this.pyodide = pyodide;
    this.#tab = tab;
    // Python names the calls: one for each verb of the API.
    for (const name of tab.call_names()) this[name] = (...args) => this.#call(name, args);
  }

  /** Whether this is the tab that runs the steps. */
  get working() {
    return this.#tab.working;
  }

  /** Follows what a run emits, until it ends: `for await (const item of torpor.stream(id))`. */
  async *stream(id, { after } = {}) {
    while (true) {
      const { items, ended } = await this.#call("items", [id, { after, wait: 10 }]);
      yield* items;
      if (ended) return;
      after = items.at(-1)?.offset ?? after;
    }
  }

  async #call(name, args) {
    const { value, error } = JSON.parse(await this.#tab.answer(name, JSON.stringify(args)));
    if (error) throw Object.assign(new Error(error.message), { name: error.name });
    return value;
  }
}

let booting;

export const boot = () => (booting ??= start());

async function start() {
  if (!navigator.locks)
    throw new Error("Torpor needs Web Locks, which browsers give only to https and localhost.");
  const build = await (await download("build.json", { cache: "no-cache" })).json();
  const [pyodide, code] = await Promise.all([
    // With no packages and no other host to get them from, Pyodide can fetch nothing later.
    loadPyodide({
      indexURL: here("."),
      packageBaseUrl: here("."),
      lockFileContents: { info: build.pyodide, packages: {} },
    }),
    download(build.archive).then((reply) => reply.arrayBuffer()),
  ]);
  pyodide.unpackArchive(code, "zip", { extractDir: "/" });
  pyodide.registerJsModule("_torpor_indexeddb", { Database });
  pyodide.runPython("import os, sys; sys.path[:0] = '/app', '/site'; os.chdir('/app')");
  let torpor;
  const changed = () => torpor?.dispatchEvent(new Event("change"));
  const tab = await pyodide.pyimport("torpor_browser.boot").boot(build.entry, changed);
  return (torpor = new Torpor(pyodide, tab));
}
