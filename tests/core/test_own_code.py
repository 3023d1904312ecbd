"""The guard tells the user's code from libraries, wherever each is installed."""

import cProfile
import importlib
import sys
import time

import pytest

from tests.behaviour.support import echo
from torpor import App
from torpor.engine.check import find_mismatch
from torpor.testing import Simulator

CLOCK = "import time\ndef stamp():\n    return time.time()\n"
FLOWS = """
import torpor, shop.helpers, shop_extras, some_library

app = torpor.App("shop")

@app.workflow
async def flow(ctx, module: str):
    modules = {"helper": shop.helpers, "extras": shop_extras, "library": some_library}
    return modules[module].stamp()
"""
LIBRARY = {"other_name": ["some_library/__init__.py"]}
SHOP = {"shop": ["shop/__init__.py", "shop/flows.py", "shop/helpers.py", "shop_extras.py"]}
LAYOUTS = {
    "installed": ("site-packages", LIBRARY | SHOP),
    "bundled": ("task", LIBRARY),
    "bundled without records": ("task", {}),
}


@pytest.mark.parametrize(("folder", "records"), LAYOUTS.values(), ids=LAYOUTS)
def test_own_modules_stall_and_a_library_beside_them_works(tmp_path, monkeypatch, folder, records):
    files = {
        "shop/__init__.py": "",
        "shop/flows.py": FLOWS,
        "shop/helpers.py": CLOCK,
        "shop_extras.py": CLOCK,
        "some_library/__init__.py": CLOCK,
    }
    if not records:
        files["pydantic/README"] = ""
    for name, paths in records.items():
        files[f"{name}-1.0.dist-info/RECORD"] = "".join(f"{path},,\n" for path in paths)
    for name, text in files.items():
        path = tmp_path / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.syspath_prepend(tmp_path / folder)
    try:
        with Simulator(importlib.import_module("shop.flows").app) as sim:
            runs = [sim.start(each, "flow", each) for each in ("helper", "extras", "library")]
            sim.advance(0)
            assert [run.info().status for run in runs] == ["stalled", "stalled", "completed"]
    finally:
        for name in "shop", "shop.flows", "shop.helpers", "shop_extras", "some_library":
            sys.modules.pop(name, None)


async def test_check_sees_a_misuse_however_late_in_the_journal(stage):
    def app_that_reads_the_clock_at(turn):
        app = App("shop")

        @app.workflow
        async def flow(ctx):
            for number in range(300):
                await ctx.run(echo, number)
                if number == turn:
                    time.time()
            await ctx.sleep("1d")

        return app

    app = app_that_reads_the_clock_at(None)
    await stage.start(app, "flow")
    engine = stage.engine(app)
    await engine.wake("run")
    mismatch = await find_mismatch(engine.control.table, app_that_reads_the_clock_at(250), "run")
    assert "time.time() at test_own_code.py" in str(mismatch)


async def test_profiler_that_is_already_there_sees_the_body(stage, app):
    @app.workflow
    async def profiled_flow(ctx):
        await ctx.run(echo, 1)

    run = await stage.start(app, profiled_flow)
    with cProfile.Profile() as profile:
        await stage.engine(app).wake("run")
    seen = {entry.code for entry in profile.getstats()}
    assert {profiled_flow.__code__, echo.__code__} <= seen
    assert (await run.info()).status == "completed"
