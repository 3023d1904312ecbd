// Dumps and loads a whole IndexedDB database, knowing nothing of what Torpor keeps in it.
async ([name, stored]) => {
  const done = (request) =>
    new Promise((resolve, reject) => {
      request.onsuccess = () => resolve(request.result);
      request.onerror = () => reject(request.error);
    });

  const opening = indexedDB.open(name, stored?.version);
  opening.onupgradeneeded = () => {
    for (const { name, keyPath, autoIncrement, indexes, keys, values } of stored.tables) {
      const table = opening.result.createObjectStore(name, { keyPath, autoIncrement });
      for (const index of indexes) table.createIndex(index.name, index.keyPath, index);
      values.forEach((value, at) => table.add(value, keyPath === null ? keys[at] : undefined));
    }
  };
  const database = await done(opening);

  const tables = [];
  const transaction = database.transaction(database.objectStoreNames);
  for (const name of stored ? [] : database.objectStoreNames) {
    const table = transaction.objectStore(name);
    const indexes = [...table.indexNames].map((name) => {
      const { keyPath, unique, multiEntry } = table.index(name);
      return { name, keyPath, unique, multiEntry };
    });
    const keys = await done(table.getAllKeys());
    const values = await done(table.getAll());
    const { keyPath, autoIncrement } = table;
    tables.push({ name, keyPath, autoIncrement, indexes, keys, values });
  }
  database.close();
  return { version: database.version, tables };
};
