"""A process pays only for the features that it uses."""

import subprocess
import sys

import pytest

A_RUN = """
import asyncio, torpor
from torpor.engine import Engine
from torpor.model.backend import Start
from torpor.model.memory import MemoryStore

app = torpor.App("a")

@app.workflow
async def one(ctx):
    return await ctx.run(abs, -1)

async def main():
    engine = Engine(app, MemoryStore())
    await engine.deploy()
    await engine.control.start(Start("r", "one", [], {}, {}))
    await engine.wake("r")
    assert (await engine.control.outcome("r")).data == 1

asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("code", "unused"),
    [
        ("import torpor", "engine client control replay model.views workflow.identity"),
        (A_RUN, "client control.forks control.paging control.erasing engine.admission"),
    ],
    ids=["a file of workflows", "a wake"],
)
def test_unused_features_are_not_imported(code, unused):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    imported = subprocess.check_output(command, text=True).split()
    assert "torpor.workflow.context" in imported
    assert [name for name in unused.split() if f"torpor.{name}" in imported] == []
