"""A process pays only for the features that it uses."""

import subprocess
import sys

import pytest

A_RUN = """
import asyncio, torpor
from torpor.engine import Engine
from torpor.model.start import Start
from torpor.model.memory import MemoryStore

app = torpor.App("a")

@app.workflow
async def one(ctx):
    await ctx.run(abs, -1)
    await ctx.sleep("1h")

async def main():
    engine = Engine(app, MemoryStore())
    await engine.deploy()
    await engine.control.start(Start("r", "one", [], {}, {}))
    await engine.wake("r")
    assert (await engine.store.load("r")).status == "waiting"

asyncio.run(main())
"""

NOT_FOR_WORKFLOWS = "engine client control replay model.views model.failures workflow.identity"
NOT_FOR_A_WAKE = """
    client model.views model.backend model.verbs control.inspection control.forks
    control.deletion.deleting control.signal_start engine.admission engine.family
"""
ONLY_FOR_LIMITS = "control.limits engine.limits.desk"
"""The first wake of a new build needs them too."""


@pytest.mark.parametrize(
    ("code", "unused"),
    [
        ("import torpor", NOT_FOR_WORKFLOWS),
        (A_RUN, NOT_FOR_A_WAKE),
        ("import torpor_aws", f"{NOT_FOR_A_WAKE} {ONLY_FOR_LIMITS}"),
    ],
    ids=["a file of workflows", "a wake", "a Lambda handler"],
)
def test_unused_features_are_not_imported(code, unused):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    imported = subprocess.check_output(command, text=True).split()
    assert "torpor.workflow.context" in imported
    assert [name for name in unused.split() if f"torpor.{name}" in imported] == []
