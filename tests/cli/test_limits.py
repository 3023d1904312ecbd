"""`torpor limits`, and limits in `torpor show` and `torpor run`."""

FLOW = """
@app.workflow(limit=torpor.Limit("exports", concurrent=1, key="tenant"))
async def export(ctx, tenant):
    await ctx.sleep("1h")
"""
RATED = """
@app.workflow
async def calls(ctx):
    limited = ctx.options(limit=torpor.Limit("api", rate="1/200ms"))
    began = ctx.now().timestamp()
    return [began] + [await limited.run(time.time) for _ in range(3)]
"""


def test_limits_lists_the_busy_ones_and_show_gives_a_waiters_place(torpor, flow, park):
    assert "No limit is busy" in torpor("limits").err
    for id in "abc":
        torpor("start", flow(FLOW), "tenant=acme\x1b[2J", "--id", id)
        park()
    table = torpor("limits").out
    assert "\x1b" not in table
    heading, row = (line.split() for line in table.splitlines())
    assert heading == ["LIMIT", "KEY", "HOLDING", "WAITING"]
    assert [row[0], *row[2:]] == ["exports", "1", "2"]
    assert torpor("limits", "--json").json[0]["key"] == "acme\x1b[2J"
    assert "place 2 of 2 for limit exports, key acme" in torpor("show", "c").out
    assert torpor("show", "b", "--json").json["limits"][0]["place"] == 1
    assert "limit exports" in torpor("list").out


def test_run_works_the_limit_that_its_run_waits_for(torpor, flow):
    began, first, second, third = torpor("run", flow(RATED)).result
    assert third - began > 0.39
    assert first < second < third
