"""A mistake gets one message that names it, from a real process, and changes nothing."""

import contextlib
import resource
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import TORPOR, free_port
from tests.support.rigs import program

STORE = Path(".torpor/runs.db")


def contents():
    with contextlib.closing(sqlite3.connect(STORE)) as connection:
        return [*connection.iterdump()]


def one_line(done):
    (line,) = done.refusal.splitlines()
    return line


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("FILE count=three delay=1s", "argument count"),
        ("FILE cuont=3 delay=1s", "Did you mean count?"),
        ("FILE count=3 delay=1mo", "1mo"),
        ("missing.py count=3", "missing.py: No such file"),
        ("FILE:countup count=3", "no workflow 'countup'. Its workflows: countdown"),
        ("FILE count=3 delay=1s --store mysql://me:hunter2@db/x", "'mysql' is not a kind of store"),
        ("FILE count=1 delay=0 --id old", "other input"),
    ],
)
def test_wrong_call_is_named_and_changes_nothing(spawn, torpor, countdown, words, cause):
    torpor("run", countdown, "count=0", "delay=0", "--id", "old")
    before = contents()
    message = one_line(spawn("run", *(w.replace("FILE", countdown) for w in words.split())).wait())
    assert cause in message and "hunter2" not in message
    assert contents() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("count=3", "missing the argument delay"),
        ("count = 3", "'count' is not NAME=VALUE"),
        ("count=3 count=4 delay=1", "count is given twice"),
        ("count=3 delay=1 --id a/b", "cannot hold"),
        ("count=3 delay=1 --id=", "1 to 256 characters"),
        ("count=3 delay=1 --grace soon", "--grace"),
        ("count=3 delay=1 --store=", "--store is empty"),
        ("count=3 delay=1 --store http://127.0.0.1:9", "is a function's URL"),
        ("count=3 delay=1 --on heroku", "heroku"),
        ("count=3 delay=1 --idd x", "--id"),
    ],
)
def test_refused_call_leaves_no_database(torpor, countdown, folder, words, cause):
    assert cause in torpor("run", countdown, *words.split()).refusal
    assert [*folder.iterdir()] == []


def test_file_that_is_not_a_torpor_database_is_left_as_it_is(spawn, countdown):
    Path("notes.db").write_text("my notes " * 500)
    done = spawn("run", countdown, "count=1", "delay=0", "--store", "sqlite:///notes.db").wait()
    assert "notes.db is not a Torpor database" in one_line(done)
    assert Path("notes.db").read_text() == "my notes " * 500


def test_database_of_a_newer_format_is_left_as_it_is(spawn, torpor, countdown):
    torpor("run", countdown, "count=0", "delay=0")
    with contextlib.closing(sqlite3.connect(STORE)) as connection, connection:
        connection.execute("UPDATE torpor_format SET format = 99, oldest = 99")
    before = contents()
    assert "format 99" in one_line(spawn("run", countdown, "count=1", "delay=0").wait())
    assert contents() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_full_disk_is_named_once_and_the_result_is_kept_until_there_is_room(spawn, flow):
    file = flow("""
        def small():
            print("small")

        def large():
            print("large")
            return "x" * 900_000

        @app.workflow
        async def fill(ctx):
            await ctx.run(small)
            return len(await ctx.run(large))
    """)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))

    full = spawn("run", file, "--id", "a", preexec_fn=limit).until("disk is not full")
    # conda-forge's Python 3.11 has no resource.prlimit.
    prlimit = program("prlimit", "apt-get install util-linux")
    subprocess.run([prlimit, f"--pid={full.popen.pid}", "--fsize=unlimited"], check=True)
    done = full.wait()
    assert (done.status, done.out) == (0, "small\nlarge\n900000\n")
    assert done.err.count("disk is not full") == 1 and "Traceback" not in done.err


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_message(spawn):
    with Path("/dev/full").open("w") as full:
        assert "No space left" in spawn("list", "--json", stdout=full).wait().refusal


def test_port_that_is_taken_is_named_and_no_database_is_made(torpor, countdown):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for command in (["serve", countdown], ["dashboard"]):
            assert f"{port}: Address already in use" in one_line(torpor(*command, "--port", port))
    assert not STORE.exists()


def test_closed_output_is_no_fault(spawn, countdown):
    closed = "sh", "-c", '"$0" "$@" >&- 2>&-', TORPOR
    assert spawn("run", countdown, "count=1", "delay=0", program=closed).wait().status == 0


@pytest.mark.parametrize("words", ["list", "worker", "run FILE"])
@pytest.mark.parametrize("query", ["", "?sslmode=require"])
def test_store_url_in_the_wrong_place_is_shown_without_its_password(
    torpor, countdown, words, query
):
    command = [word.replace("FILE", countdown) for word in words.split()]
    message = torpor(*command, f"postgresql://me:hunter2@127.0.0.1:9/x{query}").refusal
    assert "me:***@" in message and "hunter2" not in message


def test_unreachable_target_gets_one_line_without_its_password(torpor):
    for url in ("http://127.0.0.1:{}", "postgresql://me:hunter2@127.0.0.1:{}/db"):
        message = one_line(torpor("list", "--store", url.format(free_port())))
        assert "127.0.0.1" in message and "hunter2" not in message


@pytest.mark.parametrize(
    "words",
    [
        "show x",
        "result x",
        "signal x go",
        "suspend x",
        "resume x",
        "cancel x",
        "retry x",
        "delete x",
    ],
)
def test_unknown_id_gets_one_line_and_leaves_no_database(torpor, folder, words):
    assert 'There is no run "x". There is no database at' in one_line(torpor(*words.split()))
    assert [*folder.iterdir()] == []


def test_base_install_runs_a_workflow_and_names_a_missing_extra(spawn, countdown):
    extras = "starlette uvicorn psycopg boto3 botocore moto mangum google grpc"
    script = f"""
import sys
class Without:
    def find_spec(name, path, target):
        if name in {extras.split()}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Without)
from torpor_cli.main import main
main()
"""

    def torpor(*arguments):
        return spawn(*arguments, program=(sys.executable, "-c", script)).wait()

    assert "scheduler" in torpor("--help").out
    assert torpor("run", countdown, "count=1", "delay=0").result == 1
    assert 'pip install ".[http]"' in one_line(torpor("serve", countdown))
    emulated = torpor("run", countdown, "count=1", "delay=0", "--on", "aws")
    assert 'pip install ".[all]"' in one_line(emulated)


def test_password_with_an_at_sign_in_a_query_is_hidden_whole(torpor):
    message = torpor("list", "postgresql://127.0.0.1:9/x?password=hun@ter2").refusal
    assert "127.0.0.1:9/x?password=***" in message and "ter2" not in message
