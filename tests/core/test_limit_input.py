"""What `Limit` and `limit=` accept, and what they refuse."""

import pytest

from tests.behaviour.support import echo, failure
from torpor import BadInput, Limit, step
from torpor.testing import Simulator


@pytest.mark.parametrize(
    ("rate", "admissions", "period"),
    [
        ("5/s", 5, 1),
        ("100/min", 100, 60),
        ("1000/h", 1000, 3600),
        ("10/30s", 10, 30),
        (" 5 / Second\r\n", 5, 1),
        ("2 per day", 2, 86_400),
    ],
)
def test_rate_is_read(rate, admissions, period):
    assert Limit("api", rate=rate).numbers == (None, admissions, period)


@pytest.mark.parametrize(
    "rate", ["5", "5/", "/s", "0/s", "-1/s", "1.5/s", "5/0s", "5/30", "5/month", "fast", "", 5]
)
def test_rate_that_cannot_be_read_is_refused_with_the_right_form(rate):
    with pytest.raises(BadInput, match='"5/s"'):
        Limit("api", rate=rate)


@pytest.mark.parametrize("concurrent", [0, -1, 1.5, "2", True, None])
def test_count_below_one_is_refused(concurrent):
    with pytest.raises(BadInput, match=r"right: Limit\("):
        Limit("api", concurrent=concurrent)


def test_key_that_names_no_parameter_is_refused(app):
    limit = Limit("api", concurrent=1, key="acount")

    async def export(ctx, account):
        await ctx.options(limit=limit).run(echo, 1)

    with pytest.raises(BadInput, match="Its parameters: value"):
        step(limit=limit)(echo)
    with pytest.raises(BadInput, match="Its parameters: account"):
        app.workflow(limit=limit)(export)
    app.workflow(export)
    with Simulator(app) as sim:
        assert "Its parameters: value" in str(failure(sim.start("run", export, "acme")))


def test_one_name_with_two_sets_of_numbers_is_refused(app):
    @app.workflow(limit=Limit("api", rate="60/min"))
    async def first(ctx):
        await ctx.options(limit=Limit("api", rate="2/s")).run(echo, 1)

    app.workflow(first, name="same", limit=Limit("api", rate="60/60s"))
    with pytest.raises(BadInput, match="two sets of numbers"):
        app.workflow(first, name="second", limit=Limit("api", concurrent=1))
    with Simulator(app) as sim:
        assert "two sets of numbers" in str(failure(sim.start("run", "first")))


def test_limit_must_be_a_limit():
    with pytest.raises(TypeError, match=r"right: limit=torpor\.Limit"):
        step(limit="5/s")


def test_hold_of_a_limit_with_a_key_needs_its_value(app):
    @app.workflow
    async def flow(ctx):
        async with ctx.hold(Limit("ledger", concurrent=1, key="account")):
            pass

    with Simulator(app) as sim:
        assert "key=the_value" in str(failure(sim.start("run", flow)))
