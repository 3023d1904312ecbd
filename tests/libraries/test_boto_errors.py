"""boto3's errors, whose classes are made at run time."""

import os
import subprocess
import sys

import boto3
import botocore.exceptions
import pytest
from botocore.config import Config

from tests.libraries.credentials import KEY, PASSWORD, QUERY
from tests.support.processes import free_port
from torpor.model.failures import decode_error, encode_error
from torpor.model.retry_after import retry_after
from torpor_aws.testing import Emulator

PROGRAM = """
import sys
from datetime import UTC, datetime

import boto3
from torpor import App, Retry
from torpor.testing import Simulator
from torpor_sql import sqlite

app = App("shop")
dynamodb = boto3.client("dynamodb")

def describe():
    print("step")
    dynamodb.describe_table(TableName="absent")

@app.workflow
async def flow(ctx):
    try:
        await ctx.options(retry=Retry(attempts=1)).run(describe)
    except dynamodb.exceptions.TableInUseException:
        return "wrong"
    except dynamodb.exceptions.ResourceNotFoundException as error:
        await ctx.sleep("1d")
        return error.response["Error"]["Code"]

start = datetime(2041, 1, int(sys.argv[1]), tzinfo=UTC)
with Simulator(app, store=lambda: sqlite.open_store("sqlite:///runs.db"), start=start) as sim:
    run = sim.start("run", flow)
    sim.advance("1h")
    print(run.result() if start.day > 1 else run.info().status)
"""


@pytest.fixture(scope="module")
def aws():
    with Emulator() as emulator:
        yield emulator


def test_clients_own_class_catches_in_a_fresh_process(aws, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(day):
        command = [sys.executable, "program.py", day]
        env = os.environ | aws.environment
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    assert run("1") == ["step", "waiting"]
    assert run("3") == ["ResourceNotFoundException"]


def test_class_of_any_session_catches_but_not_that_of_another_service(aws):
    dynamodb = aws.client("dynamodb")
    with pytest.raises(botocore.exceptions.ClientError) as caught:
        dynamodb.describe_table(TableName="absent")
    back = decode_error(encode_error(decode_error(encode_error(caught.value))))
    assert back.response == caught.value.response
    assert str(back) == str(caught.value)
    later = boto3.Session()
    for client, catches in [
        (dynamodb, True),
        (later.client("dynamodb"), True),
        (later.client("sqs"), False),
    ]:
        assert isinstance(back, client.exceptions.ResourceNotFoundException) == catches


def test_error_that_format_1_stored_is_still_only_a_client_error(aws):
    data = {
        "name": "ResourceNotFoundException",
        "classes": ["botocore.exceptions:ClientError", "builtins:Exception"],
    }
    assert type(decode_error(data)) is botocore.exceptions.ClientError


def lambda_client(url):
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    session = boto3.Session("AKIAEXAMPLE", PASSWORD, aws_session_token=KEY)
    return session.client("lambda", endpoint_url=url, config=config)


def test_reply_keeps_its_status_and_headers_and_no_cookie(host, handled):
    client = lambda_client(f"http://{host}")

    def read(e):
        return e.response["ResponseMetadata"]["HTTPStatusCode"], e.operation_name, retry_after(e, 0)

    assert handled(lambda: client.list_functions(), read) == (429, "ListFunctions", 7)


def test_refused_connection_holds_no_credential(handled):
    client = lambda_client(f"http://shop:{PASSWORD}@127.0.0.1:{free_port()}")
    reading = handled(lambda: client.list_functions(Marker=QUERY), type)
    assert reading is botocore.exceptions.EndpointConnectionError
