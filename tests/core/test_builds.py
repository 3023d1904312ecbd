"""What counts as a new build, and so tries the stalled runs again at once."""

import importlib
import sys

import pytest

from torpor import RunStalled
from torpor.engine.builds import build_of

FILES = {
    "kiosk/__init__.py": "",
    "kiosk/flows.py": """
import json, pydantic
from torpor import App
from .prices import (
    PRICE,
)
import kiosk_tools as tools

app = App("kiosk")

def send():
    from kiosk.mail import letters

@app.workflow
async def order(ctx):
    await ctx.run(abs, PRICE)
    await ctx.sleep("1d")
    return PRICE
""",
    "kiosk/prices.py": "from . import taxes\nPRICE = 5\n",
    "kiosk/taxes.py": "",
    "kiosk/mail/__init__.py": "",
    "kiosk/mail/letters.py": "",
    "kiosk/unused.py": "",
    "kiosk_tools.py": "",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports the app as a new process would."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.startswith("kiosk")]:
            del sys.modules[name]

    def load():
        forget()
        return importlib.import_module("kiosk.flows").app

    yield load
    forget()


@pytest.mark.parametrize("file", FILES)
def test_a_build_covers_the_users_modules_that_the_workflows_import(load, tmp_path, file):
    before = build_of(load())
    (tmp_path / file).write_text(FILES[file] + "\n# Edited.\n")
    assert (build_of(load()) != before) == (file != "kiosk/unused.py")


def test_a_build_does_not_depend_on_what_the_process_has_loaded(load):
    app = load()
    before = build_of(app)
    importlib.import_module("kiosk.mail.letters")
    importlib.import_module("kiosk.unused")
    assert build_of(app) == before


async def test_rolling_back_a_helper_module_mends_a_stalled_run_at_once(load, tmp_path, stage):
    prices = tmp_path / "kiosk/prices.py"
    run = await stage.start(load(), "order")
    await stage.engine(load()).sweep()
    prices.write_text("PRICE = 6\n")
    stage.now += 86_400
    await stage.engine(load()).sweep()
    with pytest.raises(RunStalled):
        await run.result(0)
    prices.write_text(FILES["kiosk/prices.py"])
    await stage.engine(load()).sweep()
    assert await run.result(0) == 5
