// The IndexedDB half of torpor_browser.store: each of its operations as one transaction.
//
// A transaction ends as soon as anything but its own requests is awaited, so it cannot be driven
// from Python. Arguments and results cross as JSON.
//
// The database's version is the number of migrations that were applied. The table "schema" names
// the oldest version whose code can still use it, so a page that is rolled back may go on.

const TABLES = ["records", "pages", "messages", "keys"];
const ANY = 0; // In a listing's key, for a filter that was not given. Real values are text.
const LABEL = 1; // In a listing's key, in the place of the app, before a label.

const done = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const span = (serial, start, stop) => IDBKeyRange.bound([serial, start], [serial, stop], false, true);
const ownedBy = (serial) => IDBKeyRange.bound([serial], [serial, []]);
const find = (records, id) => done(records.index("id").get(id));
const unchanged = (found, seen) =>
  found?.incarnation === seen.incarnation && found.revision === seen.revision;

/** The values in a range, one at a time, so that the caller can stop. */
async function* walk(source, range, direction = "next") {
  const request = source.openCursor(range, direction);
  for (let cursor = await done(request); cursor; cursor = await done(request)) {
    yield cursor.value;
    cursor.continue();
  }
}

/** The texts in a range, until they have `enough` characters. */
async function gather(table, range, enough) {
  const texts = [];
  let size = 0;
  for await (const text of walk(table, range)) {
    texts.push(text);
    size += text.length;
    if (size >= enough) break;
  }
  return texts;
}

/** What the keys of the listing index begin with, for the records that a query may match. */
function laneOf({ kind, app, status, workflow, label }) {
  if (label != null) return [kind, LABEL, label];
  return [kind, app ?? ANY, status ?? ANY, workflow ?? ANY];
}

/** One index serves every query: a record is in it for each mix of filters, and each label. */
function listed(record) {
  const { kind } = record;
  const queries = record.labels.map((label) => ({ kind, label }));
  for (const app of [record.app, null])
    for (const status of [record.status, null])
      for (const workflow of [record.workflow, null]) queries.push({ kind, app, status, workflow });
  const keys = queries.map((query) => [...laneOf(query), record.created_at, record.serial]);
  return { ...record, listed: keys };
}

const FILTERS = ["app", "status", "workflow"];
const matches = (record, query) =>
  FILTERS.every((name) => query[name] === null || query[name] === record[name]);

/** The earliest of the app's records that have one priority, as [id, due_at]. */
async function earliest(records, app, priority, until, limit) {
  const range = IDBKeyRange.bound([app, priority], [app, priority, until]);
  const found = await done(records.index("due").getAll(range, limit));
  return found.map((record) => [record.id, record.due_at]);
}

const writes = {
  async create({ records, pages }, record, page) {
    if (await find(records, record.id)) return false;
    const serial = await done(records.add(record));
    records.put(listed({ ...record, serial }));
    if (page !== null) pages.add(page, [serial, 0]);
    return true;
  },

  async commit({ records, pages, messages }, before, after, page) {
    const found = await find(records, after.id);
    if (!unchanged(found, before) || found.inbox !== (before.inbox ?? found.inbox)) return false;
    const { serial, inbox } = found;
    // A field that only a later Torpor knows is kept.
    records.put(listed({ ...found, ...after, inbox }));
    if (after.incarnation !== found.incarnation) pages.delete(ownedBy(serial));
    if (page !== null) pages.put(page, [serial, after.pages - 1]);
    if (after.inbox_read > found.inbox_read)
      messages.delete(span(serial, found.inbox_read, after.inbox_read));
    return true;
  },

  async append({ records, messages, keys }, id, origin, key, message, rules) {
    const { dueAt, below, keyExpiresAt, final } = rules;
    const found = await find(records, id);
    if (found?.origin !== origin) return "missing";
    const { serial } = found;
    if (await done(keys.count([serial, key]))) return "duplicate";
    if (final.includes(found.status)) return "finished";
    if (below !== null && found.inbox >= below) return "full";
    if (keyExpiresAt !== null) {
      const expired = await done(keys.index("expiry").getAllKeys(span(serial, -Infinity, dueAt)));
      for (const old of expired) keys.delete(old);
    }
    keys.add(keyExpiresAt === null ? true : { expiry: [serial, keyExpiresAt] }, [serial, key]);
    messages.add(message, [serial, found.inbox]);
    records.put({ ...found, inbox: found.inbox + 1, due_at: Math.min(dueAt, found.due_at ?? dueAt) });
    return "appended";
  },

  async delete({ records, ...owned }, id, seen) {
    const found = await find(records, id);
    if (!unchanged(found, seen)) return false;
    records.delete(found.serial);
    for (const table of Object.values(owned)) table.delete(ownedBy(found.serial));
    return true;
  },
};

const reads = {
  load: async ({ records }, id) => (await find(records, id)) ?? null,

  async journal({ records, pages }, id, incarnation, start, stop, enough) {
    const found = await find(records, id);
    if (found?.incarnation !== incarnation || start >= stop) return [];
    return gather(pages, span(found.serial, start, stop), enough);
  },

  async inbox({ records, messages }, id, origin, start, stop, enough) {
    const found = await find(records, id);
    // Once the first message is dropped, the rest would be taken for earlier ones.
    if (found?.origin !== origin || start >= stop || start < found.inbox_read) return [];
    return gather(messages, span(found.serial, start, stop), enough);
  },

  async due({ records }, app, priorities, until, limit) {
    const each = priorities.map((priority) => earliest(records, app, priority, until, limit));
    const found = (await Promise.all(each)).flat();
    return found.sort(([, one], [, other]) => one - other).slice(0, limit);
  },

  async backlog({ records }, app, priorities, until, limit) {
    const found = [];
    for (const priority of priorities)
      if (found.length < limit)
        found.push(...(await earliest(records, app, priority, until, limit - found.length)));
    return found;
  },

  async list({ records }, query, below, limit) {
    const lane = laneOf(query);
    const range = IDBKeyRange.bound(lane, [...lane, ...below], false, true);
    const found = [];
    for await (const record of walk(records.index("listed"), range, "prev")) {
      if (matches(record, query)) found.push(record);
      if (found.length === limit) break;
    }
    return found;
  },

  async count({ records }, query) {
    const lane = laneOf(query);
    const range = IDBKeyRange.bound(lane, [...lane, []]);
    const index = records.index("listed");
    if (query.label === null || FILTERS.every((name) => query[name] === null))
      return done(index.count(range));
    let number = 0;
    for await (const record of walk(index, range)) if (matches(record, query)) number += 1;
    return number;
  },
};

/** They run in one transaction, while no other tab has the database open. None ever changes. */
const MIGRATIONS = [
  async function createTables({ db }) {
    const records = db.createObjectStore("records", { keyPath: "serial", autoIncrement: true });
    records.createIndex("id", "id", { unique: true });
    records.createIndex("due", ["app", "due_at"]);
    records.createIndex("listed", "listed", { multiEntry: true });
    for (const name of ["pages", "messages", "keys"]) db.createObjectStore(name);
  },

  async function addLabelsAndPriorities(transaction) {
    transaction.db.createObjectStore("schema");
    transaction.objectStore("keys").createIndex("expiry", "expiry");
    const records = transaction.objectStore("records");
    records.deleteIndex("due");
    for await (const record of walk(records)) records.put({ ...record, labels: [], priority: 0 });
    // null is not a key, so a record that is not due stays out of this index.
    records.createIndex("due", ["app", "priority", "due_at"]);
  },
];
const SCHEMA = MIGRATIONS.length;
/** The oldest schema whose code can use ours. A migration that only adds leaves it as it is. */
const OLDEST_SCHEMA = 2;

async function migrate(transaction, applied) {
  for (const migration of MIGRATIONS.slice(applied)) await migration(transaction);
  transaction.objectStore("schema").put(OLDEST_SCHEMA, "oldest");
}

/** Opens the database at our schema, and migrates it first if it is older. */
async function openOurs(name) {
  const request = indexedDB.open(name, SCHEMA);
  let failure;
  request.onblocked = () => console.warn("Torpor waits for this site's other tabs to close.");
  request.onupgradeneeded = ({ oldVersion }) => {
    const { transaction } = request;
    migrate(transaction, oldVersion).catch((error) => {
      failure = transaction.error ?? error;
      if (!transaction.error) transaction.abort();
    });
  };
  return done(request).catch((error) => Promise.reject(failure ?? error));
}

/** Opens a database of a later schema, unless that has shut our code out. */
async function openLater(name, refusal) {
  const database = await done(indexedDB.open(name));
  const oldest = await done(database.transaction("schema").objectStore("schema").get("oldest"));
  if (oldest <= SCHEMA) return database;
  database.close();
  throw refusal;
}

export class Database {
  oldestSchema = OLDEST_SCHEMA;
  #name;
  #connection = null;

  constructor(name) {
    this.#name = name;
  }

  /** Gives `{"value": ...}` once the transaction is on disk, or `{"error": [name, message]}`. */
  async perform(operation, args) {
    try {
      return JSON.stringify({ value: await this.#transact(operation, JSON.parse(args)) });
    } catch (error) {
      this.close(); // Browsers lose connections, so the next call makes a new one.
      return JSON.stringify({ error: [error.name, error.message] });
    }
  }

  close() {
    this.#connection?.then((database) => database.close()).catch(() => {});
    this.#connection = null;
  }

  async #transact(operation, args) {
    const database = await (this.#connection ??= this.#open());
    const mode = operation in writes ? "readwrite" : "readonly";
    // A step starts on the strength of a commit, so it must outlive a power cut.
    const transaction = database.transaction(TABLES, mode, { durability: "strict" });
    const ended = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error ?? new DOMException("", "AbortError"));
    });
    const tables = Object.fromEntries(TABLES.map((name) => [name, transaction.objectStore(name)]));
    const work = (writes[operation] ?? reads[operation])(tables, ...args).catch((error) => {
      if (transaction.error) throw transaction.error;
      transaction.abort();
      throw error;
    });
    return (await Promise.all([work, ended]))[0];
  }

  async #open() {
    const database = await openOurs(this.#name).catch((error) => {
      if (error.name !== "VersionError") throw error;
      return openLater(this.#name, error);
    });
    // Another tab can migrate the database only once this one lets go of it.
    database.onversionchange = database.onclose = () => this.close();
    return database;
  }
}
