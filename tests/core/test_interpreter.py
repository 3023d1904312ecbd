"""A Python whose insides differ is refused by name, before any workflow runs on it."""

import asyncio
import platform

import pytest

from torpor import TorporError
from torpor.interpreter import bytecode, tasks
from torpor.interpreter.assumptions import check_python
from torpor.testing import Simulator


@pytest.fixture(autouse=True)
def unchecked_python():
    check_python.cache_clear()


def test_this_python_is_supported_and_the_check_leaves_the_hosts_loop_running():
    async def check():
        task = asyncio.current_task()
        check_python()
        return asyncio.current_task() is task

    assert asyncio.run(check())


@pytest.mark.parametrize(
    ("module", "name", "other", "subject"),
    [
        (tasks, "run_handle", None, "handles"),
        (tasks, "awaited_by", lambda task: task._renamed, "tasks"),
        (tasks, "Gathering", None, "gather"),
        (tasks, "as_completed_input", lambda frame: (), "as_completed"),
        (bytecode, "discards_result", lambda site: False, "bytecode"),
    ],
)
def test_python_that_differs_is_named_with_what_differs(monkeypatch, module, name, other, subject):
    monkeypatch.setattr(module, name, other)
    with pytest.raises(TorporError, match=f"cpython {platform.python_version()}: .*{subject}"):
        check_python()


def test_no_workflow_runs_on_a_python_that_differs(monkeypatch, app):
    began = []

    @app.workflow
    async def flow(ctx):
        began.append(True)

    monkeypatch.setattr(tasks, "Gathering", None)
    with Simulator(app) as sim, pytest.raises(TorporError, match="cannot run workflows"):
        sim.start("run", flow).result()
    assert not began
