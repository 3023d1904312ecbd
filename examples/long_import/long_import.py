"""Import a large CSV file in one step, which goes on where it left off after a crash.

torpor run examples/long_import/long_import.py source=examples/long_import/users.csv into=users.db
"""

import csv
import sqlite3
from contextlib import closing
from itertools import islice
from pathlib import Path

from torpor import App, Context, Fatal, Retry, current_step, step

app = App("long-import")
BATCH = 1000


@step(heartbeat="30s", retry=Retry(attempts=20, never=(FileNotFoundError, UnicodeError, csv.Error)))
def copy_users(source: Path, into: Path) -> int:
    attempt = current_step()
    done: int = attempt.progress or 0
    with (
        source.open(newline="", encoding="utf-8-sig") as file,
        closing(sqlite3.connect(into)) as db,
    ):
        header = [name.strip().lower() for name in next(csv.reader(file), [])]
        if not {"email", "name"} <= set(header):
            raise Fatal(f"{source} needs the columns email and name, and has {header}.")
        db.execute("CREATE TABLE IF NOT EXISTS users (email TEXT PRIMARY KEY NOT NULL, name TEXT)")
        reader = csv.DictReader(file, header, restval="", strict=True)
        # A spreadsheet saves an empty row as a line of commas.
        filled = (row for row in reader if (row["email"] + row["name"]).strip())
        rows = islice(filled, done, None)
        while not attempt.cancelled and (batch := list(islice(rows, BATCH))):
            # The batches since the last saved heartbeat come again after a crash, hence REPLACE.
            with db:
                db.executemany("REPLACE INTO users VALUES (trim(:email), trim(:name))", batch)
            done += len(batch)
            attempt.heartbeat(done)
    return done


@app.workflow
async def long_import(ctx: Context, source: Path, into: Path) -> int:
    return await ctx.run(copy_users, source, into)
