"""What a page's calls do, without a browser."""

import json

from torpor import App, Client
from torpor.engine import Engine
from torpor.model.memory import MemoryStore
from torpor_browser.calls import answer


async def test_start_takes_options_after_the_arguments():
    app = App("page")

    @app.workflow
    async def flow(ctx, delay: str = ""):
        pass

    client = Client(Engine(app, MemoryStore()).control)

    async def call(name, *args):
        return json.loads(await answer(client, app.name, name, json.dumps(args)))

    for id, arguments in {"a": {"delay": "its own"}, "b": None}.items():
        await call("start", id, "flow", arguments, {"priority": 3, "delay": "1h"})
        run = (await call("info", id))["value"]
        assert (run["priority"], run["waiting_on"]) == (3, ["delay"])
    refusal = (await call("start", "c", "flow", {}, {"prio": 3}))["error"]
    assert refusal["name"] == "BadInput"
    assert "priority, delay" in refusal["message"]
