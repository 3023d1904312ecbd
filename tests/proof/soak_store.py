"""What the soak reads from outside Torpor: the store's tables, and the first worker's size."""

import contextlib
import os
import sqlite3
import statistics
from pathlib import Path

from tests.support.postgres import query

TABLES = ["records", "pages", "messages", "keys", "labels"]
ALLOWED_GROWTH = {
    "worker's KB": 1.02,
    "worker's open files": 1.25,
    "worker's threads": 1.5,
    "connections": 1.25,
    "rows": 1.2,
    "store's KB": 1.2,
    "blobs": 2,
}


def select(store, sql):
    """The rows of a query that names its tables as Postgres does."""
    if store.startswith("postgres"):
        return query(store, sql)
    uri = f"file:{store.removeprefix('sqlite:///')}?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
        return database.execute(sql.replace("torpor.", "torpor_")).fetchall()


def kinds_under(store, key_id):
    """The kinds of the records that need this key."""
    needs_it = f"""replace(state, '"sealed":"{key_id}.', '') <> state"""
    return {kind for (kind,) in select(store, f"SELECT kind FROM torpor.records WHERE {needs_it}")}


def measure(store, folder, pid):
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    rows = "+".join(f"(SELECT count(*) FROM torpor.{table})" for table in TABLES)
    sample = {
        "worker's KB": int(status["VmRSS"].split()[0]),
        "worker's open files": len([*(process / "fd").iterdir()]),
        "worker's threads": int(status["Threads"]),
        "blobs": sum(len(files) for _, _, files in os.walk(folder / "blobs")),
    }
    if store.startswith("postgres"):
        connections = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        size = "+".join(f"pg_total_relation_size('torpor.{table}')" for table in TABLES)
        [found] = select(store, f"SELECT {rows}, ({size}) / 1024, ({connections})")
        return sample | dict(zip(["rows", "store's KB", "connections"], found, strict=True))
    [[sample["rows"]]] = select(store, f"SELECT {rows}")
    size = sum(each.stat().st_size for each in folder.glob("runs.db*"))
    return sample | {"store's KB": size // 1024}


def levels(samples):
    """For each measure, its median in the first and in the second half of the samples."""
    half = len(samples) // 2
    return {
        name: [
            statistics.median(sample[name] for sample in part)
            for part in (samples[:half], samples[half:])
        ]
        for name in samples[0]
    }


def growth(samples):
    return [
        f"{name} grew from {early} to {late}"
        for name, (early, late) in levels(samples).items()
        if late > early * ALLOWED_GROWTH[name] + 1
    ]
