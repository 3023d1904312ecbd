"""Writes one platform's fixture: its store and its queued rings, with runs in every kind of wait.

    python -m tests.formats.write FORMAT PLATFORM

Run it in a checkout of the release whose format that is. A fixture is never written again.
Each is a raw dump, made without the store's code, which test_stores.py loads in the same way.
It uses private names of 0.1.0, and its story needs that release's rules. A new format changes both.
"""

import base64
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import tests.conftest  # noqa: F401  (It keeps every SDK on loopback.)
import torpor
from tests.formats import archive, hosts, story
from tests.support.postgres import Postgres
from tests.support.processes import eventually
from tests.support.rigs import ROOT
from torpor.client.blocking import Portal, SyncClient
from torpor.engine import Engine
from torpor.model.plugins import open_store, open_timer
from torpor.testing import Simulator

BEHIND = 800 * 86_400
"""Each platform's clock is set back by these seconds, so that a test finds the waits run out."""


def then():
    return time.time() - BEHIND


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
    sim = Simulator(archive.app, start=datetime.fromtimestamp(then(), UTC), store=url)
    play(sim, lambda: sim.advance(0))


def sqlite(folder):
    simulate(f"sqlite:///{folder}/runs.db")
    return hosts.dump_sqlite(folder / "runs.db")


def postgres(folder):
    with Postgres() as server:
        url = server.new_database()
        simulate(url)
        return pg_dump(url)


def pg_dump(*arguments):
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", *arguments], text=True)
    return "\n".join(line for line in dump.split("\n") if not line.startswith("\\"))


def aws(folder):
    import torpor_aws.testing.local
    from torpor_aws import belongings
    from torpor_aws.testing import LocalAws

    # Parts are compressed, so two of the real size would make the fixture ten times as large.
    belongings._PART = 4096
    torpor_aws.testing.local._HEAD_START = -BEHIND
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
    cloud._now -= BEHIND
    cloud.deploy(archive.app)
    play(cloud.connect(), lambda: cloud.advance(0))
    return {
        "documents": [MessageToDict(cloud.firestore._find(n)) for n in cloud.firestore.names()],
        "url": cloud.url,
        "tasks": [MessageToDict(task.message) for task in cloud.tasks.pending],
    }


# workerd's clock cannot be set back, so the alarms are set ahead, and put right in the dump.
WORKER_CLOCK = f"""
import time
time.time = lambda real=time.time: real() - {BEHIND}
"""
WORKER_ALARMS = f"""
import asyncio, types
from torpor_cloudflare import storage

storage.math = types.SimpleNamespace(ceil=lambda at: int(at) + {BEHIND * 1000} + 1)

class TorporRecord(TorporRecord):
    async def alarm(self, *args):
        if archive.STEP_HAS_BEGUN:
            await asyncio.sleep(3600)
        await super().alarm(*args)
"""


def cloudflare(folder):
    from tests.adapters.cloudflare.workerd import build, copy_infra

    shutil.copytree(ROOT, folder / "checkout", ignore=shutil.ignore_patterns(".*", "infra"))
    modules = copy_infra(folder / "checkout") / "python_modules"
    build(folder / "checkout").check_returncode()
    code = WORKER_CLOCK + hosts.WORKER + WORKER_ALARMS
    with hosts.worker(folder, modules, code) as client:
        play(client, None)

    def set_back(alarm):
        return f"{alarm[1]}{int(alarm[2]) - BEHIND * 10**9}"

    nanoseconds = re.compile(r'(INSERT INTO "_cf_(?:ALARM|METADATA)" VALUES.*?,)(\d{19})')
    return {
        str(path.relative_to(folder)): nanoseconds.sub(set_back, hosts.dump_sqlite(path))
        for path in folder.glob("storage/**/*.sqlite")
    }


JS_CLOCK = f"const realNow = Date.now; Date.now = () => realNow() - {BEHIND * 1000};"


def browser(folder):
    with hosts.browser_page(folder) as page:
        page.add_init_script(JS_CLOCK)
        page.reload()
        client = hosts.PageClient(page)
        story.park(client)
        begin_step(client)
        page.reload()
        page.evaluate("() => { navigator.locks.request = () => {} }")  # This tab never works.
        story.leave_unread(hosts.PageClient(page))
        return hosts.copy_indexeddb(page)


def supabase(folder):
    from tests.adapters.supabase.project import Database

    built = hosts.edge_function(folder)
    (folder / "edge.js").write_text(
        JS_CLOCK + "\n" + (ROOT / "tests/adapters/supabase/edge.js").read_text()
    )
    with (
        Database(built, cron=False) as database,
        hosts.edge_instance(built, database) as (client, deliver),
    ):
        with hosts.pg_cron(database, deliver):
            story.park(client)
            begin_step(client)
        story.leave_unread(client)
        database.sql("UPDATE torpor.rings SET again_at = 0")
        database.sql("SELECT torpor.ring_due(100)")
        only = "--data-only", "--schema=torpor", "--schema=net", "--exclude-table=torpor.format"
        return {
            "migrations": {path.name: path.read_text() for path in built.glob("migrations/*")},
            "data": pg_dump(*only, database.url()),
        }


def kafka(folder):
    from tests.adapters.kafka.cluster import Kafka, Site

    cluster = Kafka()
    with Site(cluster, "archive", folder) as site:
        store = f"sqlite:///{folder}/runs.db"
        # With no consumer, each ring stays on the topic. The sweep does the work instead.
        portal = Portal()
        timer = portal.wait(open_timer(site.url))
        engine = Engine(archive.app, portal.wait(open_store(store)), timer, clock=then)
        portal.wait(engine.deploy())

        def settle():
            while portal.wait(engine.sweep()):
                pass

        client = SyncClient(portal, torpor.Client(engine.control), engine.close)
        play(client, settle)
        eventually(lambda: any(each.key() == b"careless, pending" for each in site.read("wakes")))
        time.sleep(3)  # For the other partitions.
        return {
            "servers": cluster.servers,
            "sqlite": hosts.dump_sqlite(folder / "runs.db"),
            "wakes": [[each.key().decode(), each.value().decode()] for each in site.read("wakes")],
        }


def to_json(value):
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


if __name__ == "__main__":
    _, number, platform = sys.argv
    assert Path(torpor.__file__).is_relative_to(ROOT), f"{torpor.__file__} is another checkout's."
    archive.WRITING = True
    os.environ["TORPOR_BUILD"] = "then"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        text = json.dumps(globals()[platform](Path(scratch)), default=to_json)
    kept = Path(__file__).with_name(f"format_{number}") / f"{platform}.json.xz"
    kept.parent.mkdir(exist_ok=True)
    with lzma.open(kept, "xt") as file:
        file.write(text.replace(f"{ROOT}/", ""))  # Tracebacks name the checkout's folder.
    os._exit(0)  # A step is still running.
