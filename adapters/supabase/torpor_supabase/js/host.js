// What the build makes Pyodide use in place of a file system and the global setTimeout.

/** The files that Pyodide will ask for, by name. */
export const offered = new Map();

export function readbuffer(path) {
  const name = path.split("/").pop();
  const buffer = offered.get(name);
  offered.delete(name);
  return buffer;
}

let busy = 0;

/** Seconds spent in Python's event loop. The runtime tells no CPU time, and this is never less. */
export const busySeconds = () => busy / 1000;

const REST_MS = 5;
let lastEnded = 0;
let busyAtRest = 0;

const hasRested = () => performance.now() - lastEnded > REST_MS;

/** `busySeconds` when the loop was last idle. A request that shows up now was not sent before. */
export const busySecondsAtRest = () => (hasRested() ? busy : busyAtRest) / 1000;

function metered(callback) {
  if (hasRested()) busyAtRest = busy;
  const began = performance.now();
  try {
    callback();
  } finally {
    lastEnded = performance.now();
    busy += lastEnded - began;
  }
}

const SLICE_MS = 10;
let sliceFrom = 0;
let waiting = null;

/** A real timer takes milliseconds, and asyncio asks for thousands with no delay. */
export function setTimeout(callback, delay) {
  if (delay > 0) return globalThis.setTimeout(() => metered(callback), delay);
  if (!waiting && busy - sliceFrom < SLICE_MS) return queueMicrotask(() => metered(callback));
  // Microtasks alone would starve I/O.
  if (!waiting) globalThis.setTimeout(nextSlice, 0);
  (waiting ??= []).push(callback);
}

function nextSlice() {
  const callbacks = waiting;
  waiting = null;
  sliceFrom = busy;
  for (const callback of callbacks) queueMicrotask(() => metered(callback));
}
