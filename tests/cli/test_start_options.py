"""`--priority` and `--delay`."""

import time

import pytest

FLOW = """
@app.workflow
async def when(ctx):
    return ctx.now().timestamp()
"""


def test_start_stores_a_delayed_run_and_show_says_when_it_begins(torpor, flow, park):
    torpor("start", flow(FLOW), "--id", "a", "--priority", "-2", "--delay", "2h")
    park()
    shown = [line.split(maxsplit=1) for line in torpor("show", "a").out.splitlines()]
    assert ["a", "pending"] in shown
    assert ["priority", "-2"] in shown
    assert "delay; wakes in " in torpor("list").out


def test_run_waits_out_its_delay(torpor, flow):
    began = time.time()
    assert torpor("run", flow(FLOW), "--delay", "300ms", "--priority", "5").result >= began + 0.3


@pytest.mark.parametrize("command", ["start", "run"])
def test_bad_options_are_refused_before_a_store_is_made(torpor, flow, folder, command):
    assert "from -10 to 10" in torpor(command, flow(FLOW), "--priority", "11").refusal
    assert '"1h 30m"' in torpor(command, flow(FLOW), "--delay", "soon").refusal
    assert not (folder / ".torpor").exists()
