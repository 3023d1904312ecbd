"""`torpor run` and `start`: arguments, output, and how a run ends."""

import json
import signal
from pathlib import Path

import pytest

from torpor_cli.commands import start

ECHO = """
from decimal import Decimal

@app.workflow
async def echo(ctx, zip: str = "", n: int = 0, price: Decimal = Decimal(0), free=None):
    return [zip, n, str(price), free]
"""
ORDER = """
def charge():
    print("charged")

def reserve():
    print("reserved")

@app.workflow
async def order(ctx):
    await ctx.run(charge)
    return (await ctx.wait_for_signal("go")).payload
"""


def test_values_are_read_by_annotation(torpor, flow):
    done = torpor("run", flow(ECHO), "zip=01234", "n=7", "price=19.90", 'free={"a": [1]}')
    assert done.result == ["01234", 7, "19.90", {"a": [1]}]
    assert torpor("run", "flow.py", "free=a=b c").result[3] == "a=b c"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_input_file_gives_arguments_and_pairs_override_it(torpor, flow, encoding):
    Path("in.json").write_bytes('{\r\n"zip": "Zoë", "n": 1\r\n}\r\n'.encode(encoding))
    assert torpor("run", flow(ECHO), "--input", "in.json", "n=2").result[:2] == ["Zoë", 2]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"n": 1,\n "zip": }', "line 2"),
        (b"[1]", "one object"),
        (b'{"n": 1, "n": 2}', "twice"),
        (b'{"free": NaN}', "NaN"),
        (b'{"free": 1e999}', "1e999"),
        (b'{"zip": "Zo\xeb"}', "UTF-8"),
        pytest.param(b"[" * 100_000, "too deeply", id="deep"),
        pytest.param(b'{"zip": "%s"}' % (b"x" * 3_000_000), "zip", id="large"),
    ],
)
def test_input_file_that_cannot_be_read_is_refused(torpor, flow, data, cause):
    Path("in.json").write_bytes(data)
    message = torpor("run", flow(ECHO), "--input", "in.json").refusal
    assert cause in message and "in.json" in message


def test_json_from_outside_is_never_read_as_a_tag(torpor, flow):
    tagged = {"$": "tuple", "v": [1]}
    Path("in.json").write_text(json.dumps({"free": tagged}))
    assert torpor("run", flow(ECHO), "--input", "in.json").result[3] == tagged


def test_without_an_id_it_makes_one_and_prints_it(torpor, flow):
    done = torpor("run", flow(ECHO))
    (run,) = torpor("list", "--json").json
    assert f"started run {run['id']} of echo" in done.err


def test_finished_run_only_prints_its_result(torpor, countdown):
    command = "run", countdown, "count=1", "delay=0", "--id", "a"
    assert torpor(*command).out == "Countdown: 1\nDone\n1\n"
    assert torpor(*command).out == "1\n"


@pytest.mark.parametrize(
    "printing",
    [
        'print("half", end="")',
        'sys.stdout.buffer.write(b"half")',
        'os.system("printf half")',
        'import io; sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print("half", end="")',
    ],
)
def test_result_has_the_last_line_to_itself(spawn, flow, printing):
    file = flow(f"""
        def speak():
            {printing}

        @app.workflow
        async def talk(ctx):
            ctx.log.info("about to speak")
            await ctx.run(speak)
            return "a\\nb\\u2028c"
    """)
    done = spawn("run", file).wait()
    assert done.out.splitlines() == ["half", '"a\\nb\\u2028c"']
    assert "about to speak" in done.err and "✓ step speak" in done.err


def test_log_line_appears_once_where_the_file_sets_up_logging(spawn, flow):
    file = flow("""
        import logging
        logging.basicConfig(level=logging.INFO)

        @app.workflow
        async def talk(ctx):
            ctx.log.info("hello")
    """)
    assert spawn("run", file).wait().err.count("hello") == 1


def test_failed_run_shows_its_attempts_and_traceback_and_exits_1(torpor, flow):
    file = flow("""
        @torpor.step(retry=Retry(attempts=2, delay=0))
        def charge():
            raise ValueError("no funds")

        @app.workflow
        async def order(ctx):
            await ctx.run(charge)
    """)
    done = torpor("run", file, "--id", "a")
    assert (done.status, done.out) == (1, "")
    assert "attempt 2" in done.err and 'flow.py", line 11, in charge' in done.err
    assert done.err.endswith('Run "a" failed: ValueError: no funds\n')
    assert torpor("run", file, "--id", "a").status == torpor("result", "a").status == 1


def test_stalled_run_exits_1_and_goes_on_under_mended_code(torpor, flow, park):
    torpor("start", flow(ORDER), "--id", "a")
    park()
    torpor("signal", "a", "go", "5")
    flow(ORDER.replace("run(charge)", "run(reserve)"))
    for _ in range(2):
        stalled = torpor("run", "flow.py", "--id", "a")
        assert (stalled.status, stalled.out) == (1, "")
        assert stalled.err.count("step reserve") == 1
    assert torpor("result", "a").status == 1
    assert torpor("run", flow(ORDER), "--id", "a").out == "5\n"


def test_it_leaves_other_stalled_runs_stalled(torpor, flow, park):
    torpor("start", flow(ORDER), "--id", "a")
    park()
    torpor("signal", "a", "go")
    park(flow(ORDER.replace("run(charge)", "run(reserve)") + ECHO))
    torpor("run", "flow.py:echo")
    assert torpor("show", "a", "--json").json["status"] == "stalled"


def test_run_of_a_version_that_the_file_lacks_is_not_waited_for(torpor, flow, park):
    torpor("start", flow(ORDER.replace("app.workflow", "app.workflow(version=2)")), "--id", "a")
    park()
    done = torpor("run", flow(ORDER), "--id", "a")
    assert done.status == 1 and "version 2" in done.err


def test_it_works_children_and_no_other_run(torpor, flow):
    file = flow("""
        @app.workflow
        async def child(ctx, nap: int = 0):
            await ctx.sleep(nap)
            return 4

        @app.workflow
        async def parent(ctx):
            await ctx.spawn(child, 3600)
            return await ctx.call(child)
    """)
    torpor("start", f"{file}:child", "--id", "other")
    done = torpor("run", f"{file}:parent")
    assert done.result == 4
    assert "spawned 1 run with more to do" in done.err and "torpor worker flow.py" in done.err
    assert torpor("show", "other", "--json").json["status"] == "pending"


def test_it_says_how_to_send_the_signal_and_follows_a_forced_cancel(spawn, torpor, flow):
    process = spawn("run", flow(ORDER), "--id", "my order").until("torpor signal 'my order' go")
    torpor("cancel", "my order", "--force")
    done = process.wait()
    assert done.status == 1 and done.err.endswith('Run "my order" was cancelled.\n')


def test_it_shows_the_steps_that_another_worker_does(spawn, torpor, flow):
    file = flow("""
        def hold():
            print("holding")
            while not Path("open").exists():
                time.sleep(0.02)

        @app.workflow
        async def gated(ctx):
            await ctx.run(hold)
            return await ctx.run(os.getpid)
    """)
    torpor("start", file, "--id", "a")
    worker = spawn("worker", file).until("holding")
    watcher = spawn("run", file, "--id", "a").until("… step hold")
    Path("open").touch()
    done = watcher.wait()
    assert done.result == worker.popen.pid
    assert done.err.count("✓ step hold") == done.err.count("✓ step getpid") == 1
    assert "a  ✓ completed" in worker.until("completed").send(signal.SIGINT).wait().err


def test_start_prints_the_id_and_reconnects_or_conflicts(torpor, flow, park, monkeypatch):
    monkeypatch.setattr(start, "_WAIT_FOR_DEPLOYMENT", 0)
    assert "No app is deployed" in torpor("start", "echo").refusal
    assert not Path(".torpor").exists()
    park(flow(ECHO))
    id = torpor("start", "echo", "zip=007").out.strip()
    again = torpor("start", "echo", "zip=007", "--id", id, "--json")
    assert again.json == {"id": id, "workflow": "echo", "new": False}
    assert "other input" in torpor("start", "echo", "zip=7", "--id", id).refusal
    assert "argument n" in torpor("start", "echo", "n=many").refusal
    waiting = torpor("result", id, "--timeout", "50ms")
    assert (waiting.status, waiting.out) == (124, "") and "still pending" in waiting.err
    park()
    assert torpor("result", id).json[0] == "007"


def test_start_waits_for_a_worker_that_is_starting_on_a_new_store(spawn, torpor, flow, monkeypatch):
    monkeypatch.setattr(start, "_WAIT_FOR_DEPLOYMENT", 60)
    spawn("worker", flow(ECHO))
    assert torpor("start", "echo", "--id", "a").out == "a\n"


def test_store_may_come_before_the_command(torpor, flow):
    torpor("--store", "sqlite:///a.db", "run", flow(ECHO), "--id", "a")
    assert torpor("--store=sqlite:///a.db", "show", "a", "--json").json["status"] == "completed"
    assert not Path(".torpor").exists()


def test_workers_log_holds_no_promise_id(spawn, torpor, flow):
    flow("""
        def ask(url):
            Path("url").write_text(url)
            if torpor.current_step().attempt == 1:
                raise OSError(f"Could not send {url}")
            return url

        @app.workflow
        async def pay(ctx):
            promise = await ctx.promise()
            await ctx.options(retry=Retry(delay=0)).run(ask, f"/promises/{promise.id}/resolve")
    """)
    torpor("start", "flow.py")
    log = spawn("worker", "flow.py", "-v").until("completed").err
    assert log.count("***/resolve") >= 2
    assert Path("url").read_text().rpartition(".")[2] not in log


def test_store_comes_from_the_option_and_then_from_the_environment(torpor, flow, monkeypatch):
    monkeypatch.setenv("TORPOR_STORE", "sqlite:///env.db")
    monkeypatch.setenv("TORPOR_TOKEN", "is not for a store")
    torpor("run", flow(ECHO), "--id", "env")
    torpor("run", "flow.py", "--id", "flag", "--store", "sqlite:///flag.db")
    assert [run["id"] for run in torpor("list", "--json").json] == ["env"]
    assert torpor("result", "flag", "--store", "sqlite:///flag.db").status == 0
