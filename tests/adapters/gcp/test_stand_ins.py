"""The stand-ins refuse what Google refuses, as seen by its own high-level clients."""

import asyncio
import os
import subprocess
import sys
from datetime import timedelta

import grpc
import pytest
from google.api_core import exceptions as api
from google.auth.credentials import AnonymousCredentials
from google.cloud import firestore, tasks_v2

import torpor
from tests.support.processes import TORPOR, Listener, eventually
from tests.support.rigs import COUNTDOWN
from torpor.client.client import Client
from torpor.engine import Observer
from torpor_gcp.documents import Index
from torpor_gcp.testing import emulate
from torpor_gcp.testing.cloud import QUEUE


@pytest.fixture
def db(gcp, monkeypatch):
    monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", gcp.store_url.partition("=")[2])
    client = firestore.Client("project", AnonymousCredentials())
    yield client
    client._firestore_api.transport.close()


@pytest.fixture
def create_task(gcp):
    with grpc.insecure_channel(gcp.environment["TORPOR_GCP_TASKS_EMULATOR"]) as channel:
        transport = tasks_v2.CloudTasksClient.get_transport_class("grpc")(channel=channel)
        client = tasks_v2.CloudTasksClient(transport=transport)
        yield lambda queue=QUEUE, **task: client.create_task(
            parent=queue, task={"http_request": {"url": gcp.url}, **task}
        )


def test_a_failed_precondition_undoes_the_whole_commit(db):
    one, two = db.document("things/one"), db.document("things/two")
    stale = one.create({"n": 1, "kept": 1}).update_time
    assert one.update({"n": 1}).update_time == stale
    one.update({"n": 2}, db.write_option(last_update_time=stale))
    batch = db.batch()
    batch.create(two, {})
    batch.update(one, {"n": 3}, db.write_option(last_update_time=stale))
    with pytest.raises(api.FailedPrecondition):
        batch.commit()
    with pytest.raises(api.AlreadyExists):
        one.create({})
    with pytest.raises(api.NotFound):
        two.update({"n": 1})
    assert (one.get().to_dict(), two.get().exists) == ({"n": 2, "kept": 1}, False)


def test_sizes_and_ids_are_limited(db):
    db.document("things/fits").set({"text": "x" * 1_048_000})
    with pytest.raises(api.InvalidArgument, match="maximum size"):
        db.document("things/big").set({"text": "x" * 1024 * 1024})
    batch = db.batch()
    for number in range(11):
        batch.set(db.document(f"things/{number}"), {"text": "x" * 1_000_000})
    with pytest.raises(api.InvalidArgument, match="payload size"):
        batch.commit()
    batch = db.batch()
    for number in range(11):
        db.document(f"things/{number}").set({"text": "x" * 1_000_000})
        batch.delete(db.document(f"things/{number}"))
    with pytest.raises(api.InvalidArgument, match="too big"):
        batch.commit()
    for id in ("__x__", "..", "x" * 1501):
        with pytest.raises(api.InvalidArgument, match="is invalid"):
            db.collection("things").document(id).set({})


def test_a_query_needs_its_index(gcp, db):
    things = db.collection("things")
    for id, fields in enumerate([{"a": 1, "b": 2}, {"a": 1, "b": 1}, {"a": 1}, {"a": 2, "b": 0}]):
        things.document(str(id)).set(fields)
    composite = things.where(filter=firestore.FieldFilter("a", "==", 1)).order_by("b")
    assert [each.id for each in things.order_by("b").get()] == ["3", "1", "0"]
    gcp.firestore.exempt.add("things")
    gcp.firestore.indexes.add(
        Index("things", (("a", "order=ascending"), ("b", "order=descending")))
    )
    for query in (composite, things.order_by("b")):
        with pytest.raises(api.FailedPrecondition, match="requires an index"):
            query.get()
    gcp.firestore.indexes.add(Index("things", (("a", "order=ascending"), ("b", "order=ascending"))))
    assert [each.id for each in composite.get()] == ["1", "0"]
    with pytest.raises(api.InvalidArgument, match="30 disjunctions"):
        things.where(filter=firestore.FieldFilter("a", "in", [*range(31)])).get()


def test_a_count_needs_the_index_of_its_query_and_costs_one_read(gcp, db):
    things = db.collection("things")
    for number in range(5):
        things.document(str(number)).set({"n": number})
    counting = things.where(filter=firestore.FieldFilter("n", ">", 1)).count()
    assert counting.get()[0][0].value == 3
    assert gcp.firestore.billed["reads"] == 1
    gcp.firestore.exempt.add("things")
    with pytest.raises(api.FailedPrecondition, match="requires an index"):
        counting.get()


def test_a_task_name_stays_taken_for_a_day_after_its_last_attempt(gcp, create_task):
    name = f"{QUEUE}/tasks/first"
    create_task(name=name)
    for wait in (0, "23h"):
        gcp.advance(wait)
        with pytest.raises(api.AlreadyExists):
            create_task(name=name)
    gcp.advance("2h")
    assert create_task(name=name).name == name


def test_a_task_must_be_within_the_limits_of_a_queue_that_exists(gcp, create_task):
    create_task(schedule_time=gcp.now() + timedelta(days=30))
    for wrong in (
        {"schedule_time": gcp.now() + timedelta(days=30, seconds=1)},
        {"name": f"{QUEUE}/tasks/café"},
        {"dispatch_deadline": timedelta(minutes=31)},
    ):
        with pytest.raises(api.InvalidArgument):
            create_task(**wrong)
    with pytest.raises(api.NotFound):
        create_task(QUEUE + "-other")


async def test_emulate_runs_an_app_in_real_time_and_leaves_the_environment_alone():
    app, lines, statuses, environment = torpor.App("demo"), [], [], dict(os.environ)

    class Watch(Observer):
        def recorded(self, run, events):
            statuses.append(run.status)

    @app.workflow
    async def nap(ctx):
        await ctx.sleep(1.5)
        return await ctx.run(lambda: dict(os.environ) == environment)

    async with emulate(app, observers=[Watch()], on_invocation=lines.append) as backend:
        assert await (await Client(backend).start("nap", "nap")).result(60)
    assert statuses[-1] == "completed"
    assert lines[0].startswith("POST /sweep: 200 in ")
    assert lines[-1].startswith("POST /wake: 200 in ")


async def test_leaving_emulate_stops_a_step_that_is_running():
    app, seen = torpor.App("demo"), []

    async def forever():
        try:
            seen.append("began")
            await asyncio.Event().wait()
        finally:
            seen.append("stopped")

    @app.workflow
    async def hang(ctx):
        await ctx.run(forever)

    async with emulate(app) as backend:
        await Client(backend).start("hang", "hang")
        await asyncio.to_thread(eventually, lambda: seen)
    assert seen == ["began", "stopped"]


def test_torpor_run_on_gcp_needs_no_account(tmp_path):
    with Listener() as listener:
        arguments = ["count=1", "delay=1.2s", f"url={listener.url}", "--on", "gcp"]
        done = subprocess.run(
            [TORPOR, "run", COUNTDOWN, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
    assert (done.returncode, done.stdout.split()[-1:]) == (0, ["1"]), done.stderr
    assert listener.messages == ["Countdown: 1", "Done"]


def test_the_signer_imports_none_of_googles_clients():
    code = (
        "import sys, torpor_gcp.signer as signer\n"
        "assert signer.signer_for('https://f-1.us-central1.run.app')\n"
        "assert not {'grpc', 'flask', 'google.auth'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
