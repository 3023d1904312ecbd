"""examples/agent, with real processes that are killed, and a fork after a mended prompt."""

import json
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.model_server import round_of
from tests.support.processes import TORPOR, eventually
from torpor.testing import Simulator
from torpor_aws.testing import LocalAws

EXAMPLE = Path(__file__).parents[2] / "examples/agent/agent.py"
ANSWER = "Your money is on its way."
ROUNDS = [
    [("look_up", {"order": 42})],
    [("look_up", {"order": 42})],
    [("refund", {"order": 42, "cents": 1990})],
    ANSWER,
]
INVOKE = """
import json, runpy, sys, time
real_time = time.time
ahead = float(sys.argv[2]) - real_time()
time.time = lambda: real_time() + ahead
import torpor_aws
from torpor_aws.testing.pump import LambdaContext
app = runpy.run_path(sys.argv[1])["app"]
torpor_aws.lambda_handler(app)(json.loads(sys.argv[3]), LambdaContext(900))
"""


@pytest.fixture
def spawn(tmp_path, monkeypatch):
    """Starts a command, and gives it with a function that reads its output."""
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    processes = []

    def spawn(*command):
        output = tmp_path / f"{len(processes)}.out"
        with output.open("w") as file:
            processes.append(subprocess.Popen(command, cwd=tmp_path, stdout=file))
        return processes[-1], output.read_text

    yield spawn
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def kill_in_third_request(server):
    """The model never answers that request the first time."""
    killed = threading.Event()

    def script(request):
        if round_of(request) == 2:
            killed.wait(250)
        return ROUNDS[round_of(request)]

    def kill(process):
        eventually(lambda: 2 in server.rounds or process.poll() is not None, 200)
        process.kill()
        assert process.wait() == -9
        killed.set()

    server.script = script
    yield kill
    killed.set()


def promise_in(output):
    return output.partition("torpor resolve ")[2].partition("\n")[0]


def test_killed_it_repeats_no_recorded_request(server, spawn, kill_in_third_request):
    command = TORPOR, "run", EXAMPLE, "question=It came broken.", "--id", "t1"
    kill_in_third_request(spawn(*command)[0])
    run, output = spawn(*command)
    promise = eventually(lambda: promise_in(output()), 200)
    assert spawn(TORPOR, "resolve", promise, "true")[0].wait(60) == 0
    assert run.wait(120) == 0
    assert json.loads(output().splitlines()[-1]) == ANSWER
    assert output().count("Refunded 1990") == 1
    assert server.rounds == [0, 1, 2, 2, 3]


def test_killed_on_lambda_it_repeats_no_recorded_request(
    server, spawn, kill_in_third_request, monkeypatch, capsys
):
    with LocalAws(runpy.run_path(str(EXAMPLE))["app"]) as aws:

        def invoke_in_a_process_that_dies(event):
            del aws.pump.invoke
            with monkeypatch.context() as patch:
                for name, value in aws.emulator.environment.items():
                    patch.setenv(name, value)
                arguments = EXAMPLE, str(aws.now().timestamp()), json.dumps(event)
                process, _ = spawn(sys.executable, "-c", INVOKE, *arguments)
            kill_in_third_request(process)
            lost = [{"itemIdentifier": record["messageId"]} for record in event["Records"]]
            return {"batchItemFailures": lost}

        aws.pump.invoke = invoke_in_a_process_that_dies
        run = aws.start("t1", "ticket", "It came broken.")
        aws.advance("1h")
        aws.resolve(promise_in(capsys.readouterr().out), True)
        assert run.result() == ANSWER
        assert "".join(item.value for item in run.stream()) == ANSWER
    assert server.rounds == [0, 1, 2, 2, 3]


def test_it_runs_with_on_aws(server, spawn):
    server.script = lambda request: ROUNDS[-1 if round_of(request) else 0]
    run, output = spawn(TORPOR, "run", EXAMPLE, "question=Where is it?", "--on", "aws")
    assert run.wait(250) == 0
    assert json.loads(output().splitlines()[-1]) == ANSWER
    assert server.rounds == [0, 1]


def test_a_fork_answers_again_under_a_mended_prompt_and_refunds_nothing(server, tmp_path, capsys):
    def script(request):
        is_mended = "Apologise." in request["messages"][0]["content"]
        return "We are sorry." if is_mended else ROUNDS[round_of(request)]

    server.script = script
    mended = tmp_path / "agent.py"
    mended.write_text(
        EXAMPLE.read_text().replace('refund it."\nORDERS', 'refund it. Apologise."\nORDERS')
    )
    with Simulator(runpy.run_path(str(EXAMPLE))["app"]) as sim:
        run = sim.start("t1", "ticket", "It came broken.")
        sim.advance("3d")
        sim.resolve(promise_in(capsys.readouterr().out), True)
        assert run.result() == ANSWER
        assert "Refunded" in capsys.readouterr().out

        sim.deploy(runpy.run_path(str(mended))["app"])
        fork = run.fork(max(event.call or 0 for event in run.history()))
        assert fork.result() == "We are sorry."
        assert [item.value for item in fork.stream()] == ["We", " are", " sorry."]
    assert capsys.readouterr().out == ""
    assert server.rounds == [0, 1, 2, 3, 3]


def test_with_no_answer_in_a_week_nothing_is_refunded(server, capsys):
    server.script = lambda request: ROUNDS[round_of(request)]
    with Simulator(runpy.run_path(str(EXAMPLE))["app"]) as sim:
        sim.start("t1", "ticket", "It came broken.").result()
    assert "Refunded" not in capsys.readouterr().out
    assert server.requests[-1]["messages"][-1]["content"] == "Nobody answered within a week."
