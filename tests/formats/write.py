"""Writes one platform's fixture: its store and its queued rings, with runs in every kind of wait.

    faketime -m --exclude-monotonic 2024-06-01 python -m tests.formats.write PLATFORM

The clock is set back so that every wait has run out by the time of a test.

The fixture goes into the folder of this checkout's format, and is never written again. Each is a
raw dump, made without Torpor's store code, which test_stores.py loads in the same way.
"""

import base64
import json
import lzma
import os
import select
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import tests.conftest  # noqa: F401  (It keeps every SDK on loopback.)
import torpor
from tests.formats import archive, story
from tests.support.postgres import Postgres
from tests.support.processes import eventually
from tests.support.rigs import ROOT
from torpor.model.state import FORMAT
from torpor.testing import Simulator


def begin_step(client, settle=None):
    """Leave a step in the middle of its attempt, which holds up `settle` for good."""
    run = client.start("in a step", "importing")
    if settle:
        threading.Thread(target=settle, daemon=True).start()
    eventually(lambda: any(event.type == "heartbeat" for event in run.history()))


def play(client, settle):
    story.park(client, settle)
    begin_step(client, settle)
    story.leave_unread(client)


def simulate(url):
    sim = Simulator(archive.app, store=url)
    play(sim, lambda: sim.advance(0))


def sqlite(folder):
    simulate(f"sqlite:///{folder}/runs.db")
    database = sqlite3.connect(folder / "runs.db")
    settings = [
        f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
        for name in ("page_size", "auto_vacuum", "application_id", "user_version", "journal_mode")
    ]
    return "\n".join([*settings, *database.iterdump()])


def postgres(folder):
    del os.environ["LD_PRELOAD"]  # The server keeps the real clock.
    with Postgres() as server:
        url = server.new_database()
        simulate(url)
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    return "\n".join(line for line in dump.split("\n") if not line.startswith("\\"))


def aws(folder):
    from torpor_aws import belongings
    from torpor_aws.testing import LocalAws

    # Parts are compressed, so two of the real size would make the fixture ten times as large.
    belongings._PART = 4096
    local = LocalAws(archive.app)
    local.sweeps = False
    play(local, lambda: local.advance(0))
    dynamodb = local.emulator.client("dynamodb")
    name = local.emulator.table
    local.pump.next_time()  # The pump takes the rest of the queue, and holds it in `_pending`.
    queued = local.pump._pending
    return {
        "table": dynamodb.describe_table(TableName=name)["Table"],
        "items": [*dynamodb.get_paginator("scan").paginate(TableName=name).search("Items")],
        "messages": [each.message["Body"] for each in queued if each.message],
        "schedules": [each.schedule for each in queued if each.schedule],
    }


def gcp(folder):
    from google.protobuf.json_format import MessageToDict

    from torpor_gcp.testing import Cloud

    cloud = Cloud()
    cloud.deploy(archive.app)
    play(cloud.connect(), lambda: cloud.advance(0))
    return {
        "documents": [MessageToDict(cloud.firestore._find(n)) for n in cloud.firestore.names()],
        "url": cloud.url,
        "tasks": [MessageToDict(task.message) for task in cloud.tasks.pending],
    }


def to_json(value):
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


if __name__ == "__main__":
    platform = sys.argv[1]
    assert Path(torpor.__file__).is_relative_to(ROOT), f"{torpor.__file__} is another checkout's."
    assert "FAKETIME" in os.environ, __doc__
    time.sleep = lambda seconds: select.select([], [], [], seconds)  # faketime breaks the real one.
    archive.WRITING = True
    os.environ["TORPOR_BUILD"] = "then"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        text = json.dumps(globals()[platform](Path(scratch)), default=to_json)
    kept = Path(__file__).with_name(f"format_{FORMAT}") / f"{platform}.json.xz"
    kept.parent.mkdir(exist_ok=True)
    with lzma.open(kept, "xt") as file:
        file.write(text.replace(f"{ROOT}/", ""))  # Tracebacks name the checkout's folder.
    os._exit(0)  # A step is still running.
