"""The real functions, on Azurite."""

import asyncio
import base64
import json
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import azure.functions as func
import pytest

import torpor
import torpor_azure
from tests.support.azurite import programs
from tests.support.processes import TORPOR, Listener, eventually
from tests.support.rigs import COUNTDOWN, ROOT
from torpor import App, BadInput, StoreError
from torpor.model.duration import to_seconds
from torpor_azure import functions, settings
from torpor_azure.testing import host

app = App("shop")
effects = []


@app.workflow
async def nap(ctx, length):
    await ctx.run(effects.append, "before")
    await ctx.sleep(length)
    await ctx.run(effects.append, "after")
    return "rested"


@pytest.fixture(autouse=True)
def clean(monkeypatch):
    effects.clear()
    for name in [name for name in os.environ if name.lower().startswith("azure")]:
        monkeypatch.delenv(name)


def by_name(function_app):
    return {each.get_function_name(): each for each in function_app.get_functions()}


def request(method, path, token=None, body=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    content = b"" if body is None else json.dumps(body).encode()
    return func.HttpRequest(method, f"https://app.invalid{path}", headers=headers, body=content)


def test_the_countdown_delivers_each_message_once_with_a_process_for_each_wake(account):
    url = str(account.location)
    environment = os.environ | {"TORPOR_STORE": url, "PYTHONPATH": str(COUNTDOWN.parent)}

    def invoke(*arguments):
        script = Path(__file__).with_name("one_invocation.py")
        subprocess.run([sys.executable, script, *arguments], env=environment, check=True)

    invoke("torpor_sweep")
    with Listener() as listener, torpor.connect_sync(url) as client:
        run = client.start("launch", "countdown", count=2, delay="4s", url=listener.url)
        for wakes in 1, 2, 3:
            message = eventually(account.queue.receive_message)
            invoke("torpor_wake", message.content)
            account.queue.delete_message(message)
            assert len(listener.messages) == wakes
        assert run.result(0) == 2
    assert listener.messages == ["Countdown: 2", "Countdown: 1", "Done"]
    assert listener.times[2] - listener.times[0] >= 8


@pytest.mark.parametrize(("length", "hops"), [("10s", 1), ("8d", 2), ("400d", 58)])
def test_a_sleep_ends_on_time_with_no_sweep(local_azure, length, hops):
    azure = local_azure(app)
    azure.host.sweeps = False
    began = azure.now()
    assert azure.start("id", nap, length).result() == "rested"
    assert azure.now() - began == timedelta(seconds=to_seconds(length))
    assert effects == ["before", "after"]
    assert [each.function for each in azure.invocations].count("torpor_wake") == 1 + hops


@pytest.mark.parametrize("length", ["10s", "8d", "400d"])
@pytest.mark.parametrize("copies", [0, 2])
def test_lost_or_doubled_rings_change_nothing(local_azure, copies, length):
    azure = local_azure(app)
    run = azure.start("id", nap, length)
    azure.advance(0)
    azure.deliver_each_ring(copies)
    began = azure.now()
    assert run.result() == "rested"
    late = (azure.now() - began).total_seconds() - to_seconds(length)
    assert 0 <= late <= (0 if copies else 60)
    assert len(azure.invocations) < 130  # Doubled rings do not multiply from hop to hop.
    assert effects == ["before", "after"]


async def test_a_sweep_that_is_in_a_long_step_holds_up_no_later_sweep(account, monkeypatch):
    monkeypatch.setattr(functions, "SWEEP_EVERY", 0.5)
    slow = App("slow")
    second_ran = asyncio.Event()

    async def start_second_and_wait():
        await client.options(delay="2s").start("second", "quick")
        await asyncio.wait_for(second_ran.wait(), 60)

    async def tell():
        second_ran.set()

    @slow.workflow
    async def long(ctx):
        await ctx.run(start_second_and_wait)

    @slow.workflow
    async def quick(ctx):
        await ctx.run(tell)

    azure = host.Host(account, slow, print)  # Nothing polls the queue, so every ring is lost.
    await azure.sweep()
    async with torpor.connect(str(account.location)) as client:
        run = await client.start("first", "long")
        await azure.sweep()
        assert (await run.info()).status == "completed"


def test_a_malformed_message_is_set_aside_and_holds_up_no_other(local_azure, caplog):
    azure = local_azure(app)
    account = azure.host.account
    bodies = [b"\xff", b"[" * 5000, b'{"id": "id"}']
    contents = ["not base64!", *(base64.b64encode(body).decode() for body in bodies)]
    for content in contents:
        account.queue.send_message(content)
    run = azure.start("id", nap, "5s")
    azure.advance("5s")
    assert run.result(0) == "rested"
    azure.advance("1m")
    poison = account.queue_named(f"{account.location.queue}-poison")
    assert sorted(each.content for each in poison.peek_messages(9)) == sorted(contents)
    assert "pass on_event=" in caplog.text
    (finding,) = asyncio.run(azure.host.timer.examine("shop")).findings
    assert (finding.verdict, finding.detail) == ("note", "Messages set aside: 4.")


async def test_on_event_gets_other_messages_and_the_users_own_triggers(account, monkeypatch):
    async def on_event(message, client):
        return (await client.start(message.get_body().decode(), nap, "1h")).id

    monkeypatch.setenv("TORPOR_STORE", str(account.location))
    function_app = torpor_azure.function_app(app, on_event=on_event)

    @function_app.queue_trigger("message", "orders", "AzureWebJobsStorage")
    async def orders(message):
        return await function_app.hand_over(message)

    found = by_name(function_app)
    assert await found["orders"].get_user_function()(func.QueueMessage(body="one")) == "one"
    await found["torpor_wake"].get_user_function()(func.QueueMessage(body="two"))
    async with torpor.connect() as client:
        assert [(await client.handle(id).info()).workflow for id in ("one", "two")] == ["nap"] * 2
    with pytest.raises(BadInput, match="on_event="):
        await torpor_azure.function_app(app).hand_over("event")


def test_the_api_is_closed_without_the_token(local_azure, monkeypatch):
    azure = local_azure(app)
    id = "\xe9 100%25"
    azure.start(id, nap, "1h")

    def get(path, token):
        return azure.invoke("torpor_api", request("GET", path, token))

    assert get("/runs", "anything").status_code == 401
    monkeypatch.setenv("TORPOR_TOKEN", "sesame")
    assert [get("/runs", token).status_code for token in (None, "wr\xf6ng")] == [401, 401]
    assert get("/healthz", None).status_code == 200
    reply = get(f"/runs/{quote(id)}", "sesame")
    assert reply.headers["content-type"] == "application/json"
    assert json.loads(reply.get_body())["id"] == id


def test_the_triggers_are_those_that_infra_provides_for(monkeypatch):
    monkeypatch.setenv("TORPOR_STORE", "azure://myshop")
    found = by_name(torpor_azure.function_app(app))
    triggers = {name: each.get_trigger().get_dict_repr() for name, each in found.items()}
    infra = ROOT / "infra" / "azure"
    assert f"name: '{triggers['torpor_wake']['queueName']}'" in (infra / "main.bicep").read_text()
    assert triggers["torpor_sweep"]["schedule"] == "0 * * * * *"
    assert triggers["torpor_api"]["authLevel"] == func.AuthLevel.ANONYMOUS
    queues = json.loads((infra / "host.json").read_text())["extensions"]["queues"]
    assert queues["maxDequeueCount"] == host.MAX_DEQUEUE_COUNT
    assert queues["visibilityTimeout"] == f"00:00:{host.RETRY_AFTER}"
    monkeypatch.setenv("AzureWebJobsScriptRoot", str(infra))
    assert settings.read_timeout() == 1800


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("{}", 300),
        ('\ufeff{\r\n// "functionTimeout": "00:01:00",\r\n"functionTimeout":"1.02:00:03"}', 93_603),
        ('{"version": "2.0", "functionTimeout": "-1"}', None),
    ],
)
def test_the_timeout_is_the_hosts(text, seconds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "host.json").write_text(text)
    assert settings.read_timeout() == seconds
    monkeypatch.setenv("AzureFunctionsJobHost__functionTimeout", "00:02:00")
    assert settings.read_timeout() == 120


@pytest.mark.parametrize(
    ("store", "complaint"),
    [
        (" ", "no setting TORPOR_STORE"),
        ("sqlite:///runs.db", "TORPOR_STORE cannot be read"),
        ("azure://other", 'the queue trigger watches "myshop"'),
    ],
)
async def test_a_wrong_setting_is_named_with_its_fix(store, complaint, monkeypatch):
    monkeypatch.setenv("AzureWebJobsStorage__accountName", "myshop")
    monkeypatch.setenv("TORPOR_STORE", store)
    sweep = by_name(torpor_azure.function_app(app))["torpor_sweep"].get_user_function()
    with pytest.raises(StoreError, match=f"(?s){complaint}.*TORPOR_STORE=azure://myshop"):
        await sweep(None)


def test_the_doctor_passes_a_deployment_that_works(local_azure, monkeypatch):
    monkeypatch.setattr(host, "SWEEP_EVERY", 2)
    azure = local_azure(app, real_time=True)
    done = subprocess.run([TORPOR, "doctor", "--store", azure.url], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "poison queue" in done.stdout


def test_function_app_takes_an_app():
    with pytest.raises(TypeError, match=r"right: function_app\(app\)"):
        torpor_azure.function_app(nap)


def test_torpor_run_goes_through_the_functions(tmp_path):
    command = [TORPOR, "run", COUNTDOWN, "count=1", "delay=2s", "--on", "azure"]
    path = {"PATH": f"{programs()}{os.pathsep}{os.environ['PATH']}"}
    options = {"cwd": tmp_path, "capture_output": True, "text": True}
    done = subprocess.run(command, env=os.environ | path, **options)
    assert (done.returncode, done.stdout.split()) == (0, ["Countdown:", "1", "Done", "1"]), (
        done.stderr
    )
    assert "torpor_wake invocation 1 ended" in done.stderr
    assert [*tmp_path.iterdir()] == []
    done = subprocess.run(command, env=os.environ | {"PATH": ""}, **options)
    assert done.returncode != 0 and "npm install -g azurite" in done.stderr
