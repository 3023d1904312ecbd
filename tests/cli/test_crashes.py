"""Real processes, killed and interrupted."""

import json
import shlex
import signal
from pathlib import Path

import pytest

from tests.support.processes import Listener, eventually

GATED = """
def hold():
    print("holding", torpor.current_step().key, time.time())
    while not Path("open").exists():
        time.sleep(0.02)

def after():
    print("after")

@app.workflow
async def gated(ctx, note: str = ""):
    await ctx.run(hold)
    await ctx.run(after)
    return note
"""
BLOCKING = GATED.replace("def hold", "async def hold")


def status_of(torpor, id):
    return torpor("show", id, "--json").json["status"]


def test_countdown_killed_in_each_sleep_delivers_each_message_once_and_never_early(
    spawn, torpor, countdown
):
    def sleeps():
        events = json.loads(torpor("show", "demo", "--json").out)["events"]
        return sum(event["type"] == "called" and event["kind"] == "sleep" for event in events)

    with Listener() as listener:
        command = "run", countdown, "count=3", "delay=2s", f"url={listener.url}", "--id", "demo"
        for tick in (1, 2, 3):
            process = spawn(*command)
            eventually(lambda n=tick: len(listener.messages) >= n and sleeps() >= n)
            assert process.send(signal.SIGKILL).wait().status == -signal.SIGKILL
        assert spawn(*command).wait().result == 3
    assert listener.messages == ["Countdown: 3", "Countdown: 2", "Countdown: 1", "Done"]
    assert all(b - a >= 2 for a, b in zip(listener.times, listener.times[1:], strict=False))


def test_killed_in_mid_step_it_goes_on_at_once_with_the_same_key(spawn, flow):
    file = flow(GATED + 'print("loaded", time.time())')
    first = spawn("run", file, "--id", "a").until("holding").send(signal.SIGKILL).wait()
    Path("open").touch()
    second = spawn("run", file, "--id", "a").wait()
    (_, loaded), (_, key, resumed), *_ = map(str.split, second.out.splitlines())
    assert key == first.out.split()[3]
    # From when the file had loaded, as starting Python is no part of the lease's 30 s.
    assert float(resumed) - float(loaded) < 10
    assert second.result == ""


@pytest.mark.parametrize("code", [GATED, BLOCKING], ids=["thread", "blocked loop"])
def test_ctrl_c_does_not_wait_for_a_step_and_prints_the_command_that_reconnects(spawn, flow, code):
    note = "it's $HOME; \x1b[31m\n`x`"
    process = spawn("run", flow(code, "my flow.py"), f"note={note}", "--grace", "1h")
    stopped = process.until("holding").send(signal.SIGINT).wait()
    assert stopped.status == 130
    assert "Traceback" not in stopped.err and "\x1b" not in stopped.err
    Path("open").touch()
    command = stopped.err.splitlines()[-1]
    torpor = shlex.quote(process.popen.args[0])
    again = spawn(f'torpor() {{ {torpor} "$@"; }}; {command}', program=("bash", "-c")).wait()
    assert "reconnected" in again.err
    assert again.result == note


def test_reconnecting_in_a_sleep_says_when_it_ends(spawn, countdown):
    command = "run", countdown, "count=1", "delay=30d", "--id", "long"
    assert spawn(*command).until("sleep 30d").send(signal.SIGINT).wait().status == 130
    again = spawn(*command).until("(in 30d)").send(signal.SIGTERM).wait()
    assert "reconnected to run long" in again.err
    assert (again.status, again.out) == (143, "")


@pytest.mark.parametrize(
    ("command", "status"),
    [(["worker"], 0), (["serve", "--port", "0"], 0), (["run", "--id", "a"], 143)],
    ids=["worker", "serve", "run"],
)
def test_sigterm_finishes_the_step_starts_no_other_and_releases_the_run(
    spawn, torpor, flow, command, status
):
    torpor("start", flow(GATED), "--id", "a")
    process = spawn(*command, "flow.py").until("holding")
    process.until("URL" if command[0] == "serve" else "holding").send(signal.SIGTERM)
    process.until("topping")
    Path("open").touch()
    stopped = process.wait()
    assert stopped.status == status
    assert "after" not in stopped.out
    assert status_of(torpor, "a") == "waiting"
    assert torpor("run", "flow.py", "--id", "a").out == 'after\n""\n'


def test_worker_gives_up_a_step_that_outlasts_the_grace(spawn, torpor, flow):
    torpor("start", flow(GATED), "--id", "a")
    worker = spawn("worker", "flow.py", "--grace", "200ms").until("holding")
    assert worker.send(signal.SIGTERM).wait().status == 0
    assert status_of(torpor, "a") == "waiting"


def test_worker_whose_file_is_deleted_exits_with_that_error(spawn, torpor, flow):
    torpor("start", flow(GATED), "--id", "a")
    worker = spawn("worker", "flow.py", "--grace", "1h").until("holding")
    Path(".torpor/runs.db").unlink()
    ended = worker.wait()
    assert ended.status == 2
    assert "was deleted" in ended.err.splitlines()[-1] and "Traceback" not in ended.err


@pytest.mark.parametrize("command", [["worker"], ["serve", "--port", "0"]], ids=["worker", "serve"])
def test_second_signal_stops_a_worker_at_once(spawn, torpor, flow, command):
    torpor("start", flow(GATED), "--id", "a")
    worker = spawn(*command, "flow.py", "--grace", "1h").until("holding")
    assert worker.send(signal.SIGTERM).until("Stopping").send(signal.SIGTERM).wait().status == 143
    assert status_of(torpor, "a") == "waiting"
