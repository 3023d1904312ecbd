"""Follows docs/how-to/move-an-app.md, for a queue that is renamed while a run sleeps."""

import shlex
import subprocess

import pytest

from tests.docs.shell import commands_of
from tests.support.processes import TORPOR
from torpor import App, StoreError

app = App("shop")


@app.workflow
async def nap(ctx):
    await ctx.sleep("5m")
    return "rested"


def rename_the_queue(aws):
    """The rings that the old queue holds are lost with it."""
    aws.pump._pending.clear()
    emulator = aws.emulator
    sqs = emulator.client("sqs")
    sqs.delete_queue(QueueUrl=emulator.queue_url)
    name = f"{emulator.address.queue}-renamed"
    emulator.address = emulator.address._replace(queue=name)
    emulator.queue_url = sqs.create_queue(QueueName=name)["QueueUrl"]


def test_sleeping_run_ends_at_most_a_minute_late_under_the_new_function(local_aws):
    aws = local_aws(app)
    run = aws.start("nap", nap)
    aws.advance(0)
    assert run.info().status == "waiting"
    rename_the_queue(aws)
    with pytest.raises(StoreError, match="belongs to another function") as refusal:
        aws.deploy(app)

    (in_the_guide,) = map(shlex.split, commands_of("docs/how-to/move-an-app.md"))
    copied = shlex.split(str(refusal.value).splitlines()[-1])
    _, _, timer, *_ = copied
    assert [*copied[:2], *copied[3:-1]] == [*in_the_guide[:2], *in_the_guide[3:-1]]
    store = in_the_guide[-1].replace("orders", aws.emulator.table)
    moved = subprocess.run([TORPOR, *copied[1:-1], store], capture_output=True, text=True)
    assert moved.returncode == 0, moved.stderr
    assert f"it is now:     {timer}" in moved.stderr

    aws.deploy(app)
    aws.advance("6m")
    assert run.result(0) == "rested"
