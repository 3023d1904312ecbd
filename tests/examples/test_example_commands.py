"""The commands at the top of each example work as they are written."""

import ast
import json
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import TORPOR, eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def torpor(tmp_path):
    """Starts a command of an example's docstring, with its waits of seconds made shorter."""
    (tmp_path / "examples").symlink_to(EXAMPLES)
    processes = []

    def torpor(example, line=0, promise=""):
        text = ast.get_docstring(ast.parse((EXAMPLES / example / f"{example}.py").read_text()))
        command = [each for each in text.splitlines() if each.startswith("torpor ")][line]
        command = command.replace("=5s", "=200ms").replace("THE-PROMISE-THAT-IT-PRINTS", promise)
        output = tmp_path / f"{len(processes)}.out"
        with output.open("w") as file:
            arguments = [TORPOR, *shlex.split(command)[1:]]
            processes.append(subprocess.Popen(arguments, cwd=tmp_path, stdout=file))
        return processes[-1], lambda: output.read_text().splitlines()

    yield torpor
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("example", "result"),
    [
        ("onboarding", None),
        ("long_import", 3),
        ("payments", 12 * 999),
        ("exports", ["acme/orders.csv", "acme/customers.csv", "acme/invoices.csv"]),
        ("booking", ["flight in Lisbon", "hotel in Lisbon", "car in Lisbon"]),
    ],
)
def test_example_runs_to_its_result(torpor, example, result):
    run, lines = torpor(example)
    assert run.wait(120) == 0
    assert json.loads(lines()[-1]) == result


def test_booking_that_fails_exits_with_one(torpor):
    run, lines = torpor("booking", 1)
    assert run.wait(120) == 1
    assert lines()[-1].startswith("Released any flight")


@pytest.mark.parametrize(
    ("example", "prompt", "last_step"),
    [
        ("expense", "Please decide", "Paid 120.50 to ada"),
        ("order", "To pay", "Shipped"),
        ("reminder", "Reminder 1", "Reminder"),
    ],
)
def test_example_waits_for_its_second_command(torpor, monkeypatch, example, prompt, last_step):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    run, lines = torpor(example)
    (line,) = eventually(lambda: [line for line in lines() if line.startswith(prompt)][:1])
    assert torpor(example, 1, promise=line.split()[-1])[0].wait(120) == 0
    assert run.wait(120) == 0
    assert lines()[-2].startswith(last_step)


@pytest.mark.parametrize(
    ("example", "commands", "printed"),
    [
        ("webhook", 2, "Shipped order 42, for which 1999 cents were paid"),
        ("debounce", 3, "Indexed doc-1: final"),
        ("batching", 3, "To ada: a comment, a like"),
    ],
)
def test_example_is_told_first_and_run_afterwards(torpor, example, commands, printed):
    for line in range(commands):
        process, lines = torpor(example, line)
        assert process.wait(120) == 0
    assert lines()[-2] == printed
