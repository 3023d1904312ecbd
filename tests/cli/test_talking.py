"""`torpor publish`, `ask` and `signal --start`, and how `show` tells of them."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
WEBHOOK = EXAMPLES / "webhook/webhook.py"


def test_event_may_be_published_before_the_store_or_the_run_exists(torpor):
    assert "No app is deployed" in torpor("publish", "paid:42").err
    publish = ("publish", "paid:42", '{"cents": 5}', "--app", "webhook", "--json")
    assert [torpor(*publish).json["new"], torpor(*publish).json["new"]] == [True, False]
    assert torpor("run", WEBHOOK, "order=42", "--id", "a").result == "shipped"
    assert "wait for event paid:42" in torpor("show", "a").out
    assert '→ {"cents": 5}' in torpor("show", "a").out


def test_event_reaches_a_child_under_torpor_run(torpor, flow):
    flow("""
        @app.workflow
        async def child(ctx):
            return (await ctx.wait_for_event("go")).payload

        @app.workflow
        async def main(ctx):
            waiting = asyncio.create_task(ctx.call(child))
            await ctx.sleep("300ms")
            await ctx.publish("go", 7)
            return await waiting
    """)
    assert torpor("run", "flow.py:main", "--id", "a").result == 7
    assert "publish event go" in torpor("show", "a").out


def test_ask_prints_the_answer_and_tells_by_its_status_how_it_went(torpor, park):
    account = str(EXAMPLES / "account/account.py")
    torpor("start", account, "--id", "a")
    deposit = ("ask", "a", "change", "500", "--key", "k", "--timeout", "0")
    overdraw = ("ask", "a", "change", "--key", "j", "--timeout", "0", "--", "-800")
    assert (torpor(*deposit).status, torpor(*overdraw).status) == (124, 124)
    park(account)
    assert torpor(*deposit).json == 500
    refused = torpor(*overdraw)
    assert (refused.status, "ValueError: The balance is only 500." in refused.err) == (1, True)
    shown = torpor("show", "a").out
    for line in ("← got question change  500", "→ answered change  500", "only 500"):
        assert line in shown


def test_signal_starts_its_run_with_arguments_and_options(torpor):
    debounce = EXAMPLES / "debounce/debounce.py"
    first = torpor("signal", "d", "edit", '"a"', "--start", debounce, "quiet=0", "--tag", "t")
    second = torpor("signal", "d", "edit", '"b"', "--start", debounce, "quiet=0")
    assert ("Started run" in first.err, "Started run" in second.err) == (True, False)
    assert "Indexed d: b" in torpor("run", debounce, "quiet=0", "--id", "d").out
    assert "Started run" in torpor("signal", "d", "edit", "--start", "reindex", "quiet=0").err


def test_arguments_without_start_are_refused(torpor):
    refused = torpor("signal", "d", "edit", "1", "quiet=0")
    assert (refused.status, "--start WORKFLOW" in refused.err) == (2, True)


def test_advice_to_publish_works_on_a_store_with_several_apps(torpor, flow, park, countdown):
    file = flow("""
        @app.workflow
        async def wait(ctx):
            return (await ctx.wait_for_event("go")).payload
    """)
    torpor("run", countdown, "count=0", "delay=0")
    torpor("start", file, "--id", "a")
    park()
    _, *advice = torpor("show", "a").out.splitlines()[-1].replace("JSON", "7").split()
    assert torpor(*advice).status == 0
    park()
    assert torpor("result", "a", "--timeout", "0").json == 7


def test_show_leaves_no_part_of_an_errors_name_under_it(torpor, flow, park):
    file = flow("""
        @app.workflow
        async def wait(ctx):
            await ctx.wait_for_signal("number", int)
    """)
    torpor("start", file, "--id", "a")
    torpor("ask", "a", "number", '"text"', "--timeout", "0")
    park()
    shown = torpor("show", "a").out
    assert "BadInput" in shown and "torpor.model" not in shown
