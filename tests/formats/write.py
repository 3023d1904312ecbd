"""Writes one platform's fixture: its store and its queued rings, with runs in every kind of wait.

    python -m tests.formats.write FORMAT PLATFORM [--into FOLDER]

Run it in a checkout of the release whose format that is. A fixture is never written again.
Each is a raw dump, made without the store's code, which test_stores.py loads in the same way.
Each writer imports its own platform, since that is slow. Some use the emulators' private names.
"""

import argparse
import functools
import os
import re
import shutil
import tempfile
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import torpor
from tests.formats import archive, dumps, story
from tests.formats.dumps import ROOT, dump_sqlite, pg_dump
from tests.support.processes import eventually
from torpor.client.blocking import Portal, SyncClient
from torpor.engine import Engine
from torpor.model.formats import FORMAT
from torpor.model.keys import generate_key
from torpor.model.plugins import open_store, open_timer
from torpor.testing import Simulator, local_platform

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


def simulator(url):
    return Simulator(archive.app, start=datetime.fromtimestamp(then(), UTC), store=url)


def simulate(url):
    sim = simulator(url)
    play(sim, lambda: sim.advance(0))


def sqlite(folder):
    simulate(f"sqlite:///{folder}/runs.db")
    return dump_sqlite(folder / "runs.db")


def encrypted(folder):
    """SQLite with a key and a folder of blobs. Every store keeps such texts as they are."""
    key = generate_key()
    (folder / "blobs").mkdir()
    os.environ.update(TORPOR_KEYS=key, TORPOR_BLOBS=(folder / "blobs").as_uri())
    with simulator(f"sqlite:///{folder}/runs.db") as sim:
        story.park_encrypted(sim)
    blobs = filter(Path.is_file, folder.glob("blobs/**/*"))
    return {
        "key": key,
        "sqlite": dump_sqlite(folder / "runs.db"),
        "blobs": {str(path.relative_to(folder)): path.read_bytes() for path in blobs},
    }


def postgres(folder):
    from tests.support.postgres import Postgres

    with Postgres() as server:
        url = server.new_database()
        simulate(url)
        return pg_dump(url)


def aws(folder):
    from torpor_aws import large_items
    from torpor_aws.testing import LocalAws

    # Parts are compressed, so two of the real size would make the fixture ten times as large.
    large_items._PART_SIZE = 4096
    local_platform._HEAD_START = -BEHIND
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

    from torpor_gcp import timer
    from torpor_gcp.testing import Cloud

    cloud = Cloud()
    cloud._clock.now -= BEHIND
    # A client's timer goes by the real clock, and would ring further ahead than the queue allows.
    timer.CloudTasksTimer = functools.partial(timer.CloudTasksTimer, clock=cloud.time)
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
    from tests.formats import hosts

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
        str(path.relative_to(folder)): nanoseconds.sub(set_back, dump_sqlite(path))
        for path in folder.glob("storage/**/*.sqlite")
    }


JS_CLOCK = f"const realNow = Date.now; Date.now = () => realNow() - {BEHIND * 1000};"
JS_NEVER_WORK = """() => {
  // The lock of the tab that works is never free.
  navigator.locks.request = (name, { mode, ifAvailable }, take) =>
    mode === "shared" || ifAvailable ? take(null) : new Promise(() => {});
}"""


def browser(folder):
    from tests.formats import hosts

    with hosts.browser_page(folder) as page:
        page.add_init_script(JS_CLOCK)
        page.reload()
        client = hosts.PageClient(page)
        story.park(client)
        begin_step(client)
        page.reload()
        page.evaluate(JS_NEVER_WORK)
        story.leave_unread(hosts.PageClient(page))
        return hosts.copy_indexeddb(page)


def supabase(folder):
    from tests.adapters.supabase.project import Database
    from tests.formats import hosts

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
        eventually(lambda: any(each.key() == b"pending" for each in site.read("wakes")))
        time.sleep(3)  # For the other partitions.
        return {
            "servers": cluster.servers,
            "sqlite": dump_sqlite(folder / "runs.db"),
            "wakes": [[each.key().decode(), each.value().decode()] for each in site.read("wakes")],
        }


WRITERS = {
    writer.__name__: writer
    for writer in (sqlite, encrypted, postgres, aws, gcp, kafka, supabase, cloudflare, browser)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("format", type=int)
    parser.add_argument("platform", choices=WRITERS)
    parser.add_argument("--into", type=Path, default=Path(__file__).parent, help="has format_N")
    options = parser.parse_args()
    folder = options.into / f"format_{options.format}"
    if options.format != FORMAT:
        parser.error(f"This checkout writes format {FORMAT}.")
    if dumps.path_of(folder, options.platform).exists():
        parser.error(f"{folder} has that fixture, and a fixture is never written again.")
    if not Path(torpor.__file__).is_relative_to(ROOT):
        parser.error(f"{torpor.__file__} is another checkout's.")
    for name in "TORPOR_KEYS", "TORPOR_BLOBS":
        os.environ.pop(name, None)
    if options.platform not in ("sqlite", "encrypted"):
        import tests.conftest  # noqa: F401  (It keeps every SDK on loopback.)
    archive.WRITING = True
    os.environ["TORPOR_BUILD"] = "then"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        dumps.save(folder, options.platform, WRITERS[options.platform](Path(scratch)))
    os._exit(0)  # A step is still running.


if __name__ == "__main__":
    main()
