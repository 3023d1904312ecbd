"""What each store and timer held under each format, loaded raw, finishes under today's code."""

import base64
import contextlib
import json
import sqlite3
from datetime import UTC, datetime

import grpc
import pytest
from google.cloud.firestore_v1.services.firestore import FirestoreClient
from google.cloud.firestore_v1.services.firestore.transports import FirestoreGrpcTransport
from google.cloud.firestore_v1.types import Document
from google.cloud.tasks_v2 import CloudTasksClient, Task
from google.cloud.tasks_v2.services.cloud_tasks.transports import CloudTasksGrpcTransport

from tests.formats import archive, story
from tests.support.postgres import Postgres, query
from torpor.testing import Simulator
from torpor_aws.testing.fixtures import local_aws  # noqa: F401
from torpor_gcp.testing.fixtures import gcp  # noqa: F401

pytestmark = [
    pytest.mark.parametrize("folder", story.FOLDERS, ids=lambda folder: folder.name),
    pytest.mark.filterwarnings("ignore:coroutine .* was never awaited"),
]


def finish_on(url):
    with Simulator(archive.app, start=datetime.now(UTC), store=url) as sim:
        story.finish(sim, lambda: sim.advance(0))


def test_sqlite(folder, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        database.executescript(story.load(folder, "sqlite"))
    finish_on(f"sqlite:///{tmp_path}/runs.db")


def test_postgres(folder):
    with Postgres() as server:
        url = server.new_database()
        query(url, story.load(folder, "postgres"))
        finish_on(url)


def test_dynamodb_with_sqs_and_scheduler(folder, local_aws):  # noqa: F811
    stored = story.load(folder, "aws")
    aws = local_aws(archive.app)
    aws.sweeps = False
    emulator = aws.emulator

    # The table has the indexes of today's template, but only the old items.
    dynamodb = emulator.client("dynamodb")
    for item in dynamodb.scan(TableName=emulator.table)["Items"]:
        dynamodb.delete_item(TableName=emulator.table, Key={"pk": item["pk"], "sk": item["sk"]})
    for item in stored["items"]:
        for value in item.values():
            if "B" in value:
                value["B"] = base64.b64decode(value["B"])
        dynamodb.put_item(TableName=emulator.table, Item=item)

    # Scheduler hands its payload to the queue.
    for body in stored["messages"] + [each["Target"]["Input"] for each in stored["schedules"]]:
        emulator.client("sqs").send_message(QueueUrl=emulator.queue_url, MessageBody=body)
    story.finish(aws, lambda: aws.advance(0), lambda: aws.invoke({"sweep": True}))

    # The ring of "far" was early. It is rung again only if it is known to be the current one.
    scheduler = emulator.client("scheduler")
    group = {"GroupName": emulator.address.group}
    names = [each["Name"] for each in scheduler.list_schedules(**group)["Schedules"]]
    inputs = [scheduler.get_schedule(Name=name, **group)["Target"]["Input"] for name in names]
    assert "far" in [json.loads(body)["id"] for body in inputs]


def test_firestore_with_cloud_tasks(folder, gcp):  # noqa: F811
    stored = story.load(folder, "gcp")
    gcp.deploy(archive.app)
    gcp.tasks.pending.clear()
    address = gcp.environment["TORPOR_GCP_TASKS_EMULATOR"]
    with grpc.insecure_channel(address) as channel:
        firestore = FirestoreClient(transport=FirestoreGrpcTransport(channel=channel))
        database = stored["documents"][0]["name"].partition("/documents/")[0]
        writes = [{"delete": name} for name in gcp.firestore.names()]
        writes += [{"update": Document.from_json(json.dumps(d))} for d in stored["documents"]]
        firestore.commit(database=database, writes=writes)

        tasks = CloudTasksClient(transport=CloudTasksGrpcTransport(channel=channel))
        for task in stored["tasks"]:
            # The function has another port each time.
            task = Task.from_json(json.dumps(task).replace(stored["url"], gcp.url))
            tasks.create_task(parent=gcp.environment["TORPOR_GCP_QUEUE"], task=task)
    story.finish(gcp.connect(), lambda: gcp.advance(0), gcp.sweep)

    bodies = [task.message.http_request.body for task in gcp.tasks.pending]
    assert "far" in [json.loads(body)["id"] for body in bodies]
