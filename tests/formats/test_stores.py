"""What each store and timer held under each format, loaded raw, finishes under today's code."""

import base64
import json
import sys

import grpc
import pytest
from google.cloud.firestore_v1.services.firestore import FirestoreClient
from google.cloud.firestore_v1.services.firestore.transports import FirestoreGrpcTransport
from google.cloud.firestore_v1.types import Document
from google.cloud.tasks_v2 import CloudTasksClient, Task
from google.cloud.tasks_v2.services.cloud_tasks.transports import CloudTasksGrpcTransport

import torpor
from tests.adapters.cloudflare.conftest import modules  # noqa: F401
from tests.adapters.kafka.cluster import Kafka, Site
from tests.adapters.supabase.project import Database
from tests.formats import archive, dumps, hosts, story
from tests.support.postgres import Postgres, query
from tests.support.processes import eventually
from torpor_aws.testing.fixtures import local_aws  # noqa: F401
from torpor_gcp.testing.fixtures import gcp  # noqa: F401

pytestmark = [
    pytest.mark.parametrize("folder", dumps.FOLDERS, ids=lambda folder: folder.name),
    pytest.mark.filterwarnings("ignore:coroutine .* was never awaited"),
]

CONSUMER = """
from tests.formats.archive import app
from torpor_kafka import Consumer

Consumer(app).run()
"""


def test_sqlite(folder, tmp_path):
    dumps.load_sqlite(tmp_path / "runs.db", dumps.load(folder, "sqlite"))
    story.finish_on(folder, f"sqlite:///{tmp_path}/runs.db")


def test_postgres(folder):
    with Postgres() as server:
        url = server.new_database()
        query(url, dumps.load(folder, "postgres"))
        story.finish_on(folder, url)


def test_dynamodb_with_sqs_and_scheduler(folder, local_aws, monkeypatch):  # noqa: F811
    stored = dumps.load(folder, "aws")
    # An upgrade keeps the stack's queue, by which the function is known as the app's own.
    name = stored["table"]["TableName"]
    monkeypatch.setattr("torpor_aws.testing.emulator.new_name", lambda: name)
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
    story.finish(folder, aws, lambda: aws.advance(0), lambda: aws.invoke({"sweep": True}))

    # The ring of "far" was early. It is rung again only if it is known to be the current one.
    scheduler = emulator.client("scheduler")
    group = {"GroupName": emulator.address.group}
    names = [each["Name"] for each in scheduler.list_schedules(**group)["Schedules"]]
    inputs = [scheduler.get_schedule(Name=name, **group)["Target"]["Input"] for name in names]
    assert "far" in [json.loads(body)["id"] for body in inputs]


def test_firestore_with_cloud_tasks(folder, gcp):  # noqa: F811
    stored = dumps.load(folder, "gcp")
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
    story.finish(folder, gcp.connect(), lambda: gcp.advance(0), gcp.sweep)

    bodies = [task.message.http_request.body for task in gcp.tasks.pending]
    assert "far" in [json.loads(body)["id"] for body in bodies]


def test_durable_objects_with_their_alarms(folder, modules, tmp_path):  # noqa: F811
    for name, script in dumps.load(folder, "cloudflare").items():
        dumps.load_sqlite(tmp_path / name, script)
    with hosts.worker(tmp_path, modules) as client:
        story.finish(folder, client)


def test_indexeddb(folder, tmp_path):
    with hosts.browser_page(tmp_path) as page:
        hosts.copy_indexeddb(page, dumps.load(folder, "browser"))
        story.finish(folder, hosts.PageClient(page))


def test_supabase_with_its_queued_requests(folder, tmp_path):
    stored = dumps.load(folder, "supabase")
    built = hosts.edge_function(tmp_path)
    migrations = tmp_path / "old" / "migrations"
    migrations.mkdir(parents=True)
    for name, sql in stored["migrations"].items():
        (migrations / name).write_text(sql)
    with Database(migrations.parent, cron=False) as database:
        query(database.as_owner, stored["data"])
        # As `supabase db push` does.
        for path in sorted(built.glob("migrations/*")):
            if path.name not in stored["migrations"]:
                query(database.as_owner, path.read_text())
        with hosts.edge_instance(built, database) as (client, deliver):
            deliver()
            eventually(lambda: client.get("timing out").info().status != "waiting")
            with hosts.pg_cron(database, deliver):
                story.finish(folder, client)


def test_kafka_with_its_unread_records(folder, tmp_path):
    stored = dumps.load(folder, "kafka")
    cluster = Kafka()
    script = stored["sqlite"].replace(stored["servers"], cluster.servers)
    dumps.load_sqlite(tmp_path / "runs.db", script)
    with Site(cluster, "archive", tmp_path) as site, torpor.connect_sync(site.store) as client:
        for key, value in stored["wakes"]:
            site.send("wakes", key, value.encode())
        site.spawn(sys.executable, "-c", CONSUMER)
        assert site.result("pending")["result"] == story.RUNG["pending"]
        site.scheduler()
        story.finish(folder, client)
