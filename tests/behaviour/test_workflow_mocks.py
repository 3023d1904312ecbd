"""`sim.mock` with a workflow: a stand-in for a child."""

from dataclasses import dataclass

import pytest

from torpor import App, RunFailed
from torpor.testing import crash_everywhere


@dataclass
class Parcel:
    city: str


@pytest.fixture
def shop(app):
    @app.workflow
    async def ship(ctx, parcel: Parcel, *, express: bool = False) -> Parcel:
        await ctx.sleep("1d")
        return Parcel("really shipped")

    @app.workflow
    async def order(ctx, city: str):
        try:
            return await ctx.call(ship, Parcel(city), express=True)
        except RunFailed as failure:
            return repr(failure.__cause__)
        except LookupError as error:
            return repr(error)

    return ship, order


@pytest.mark.parametrize("by_name", [False, True])
def test_fake_gets_the_arguments_without_ctx_and_gives_the_result(app, shop, simulate, by_name):
    ship, order = shop
    sim = simulate(app)
    began = sim.now()
    sim.mock(
        "ship" if by_name else ship, lambda parcel, express: Parcel(f"{parcel.city} {express}")
    )
    assert sim.start("a", order, "Oslo").result() == Parcel("Oslo True")
    assert [run.info().status for run in sim.list(parent="a")] == ["completed"]
    assert sim.now() == began


def test_fake_that_raises_fails_the_child_at_once(app, shop, simulate):
    ship, order = shop
    calls = []

    async def lost(parcel, express):
        calls.append(parcel)
        raise LookupError("no such city")

    sim = simulate(app)
    sim.mock(ship, lost)
    assert sim.start("a", order, "Atlantis").result() == "LookupError('no such city')"
    assert calls == [Parcel("Atlantis")]


def test_assert_in_the_fake_fails_the_test(app, shop, simulate):
    ship, order = shop

    def check(parcel, express):
        assert not express

    sim = simulate(app)
    sim.mock(ship, check)
    with pytest.raises(AssertionError):
        sim.start("a", order, "Oslo").result()


def test_child_that_has_begun_keeps_its_code(app, shop, simulate):
    ship, order = shop
    sim = simulate(app)
    run = sim.start("a", order, "Oslo")
    sim.advance(0)
    sim.mock(ship, lambda parcel, express: parcel)
    assert run.result() == Parcel("really shipped")


def test_workflow_of_an_app_that_the_simulator_lacks_can_be_mocked(app, simulate):
    @App("bank").workflow
    async def pay(ctx, cents: int) -> str:
        raise NotImplementedError

    @app.workflow
    async def order(ctx):
        return await ctx.call(pay, 5)

    sim = simulate(app)
    sim.mock(pay, lambda cents: f"paid {cents}")
    assert sim.start("a", order).result() == "paid 5"


def test_name_of_a_step_does_not_replace_the_workflow_under_test(app, simulate):
    @app.workflow
    async def greet(ctx):
        return await ctx.options(name="greet").run(str) + "!"

    sim = simulate(app)
    sim.mock("greet", lambda: "hello")
    assert sim.start("a", greet).result() == "hello!"


def test_mocked_child_survives_every_crash_in_memory(app, shop):
    ship, order = shop

    def scenario(sim):
        sim.mock(ship, lambda parcel, express: parcel)
        assert sim.start("a", order, "Oslo").result() == Parcel("Oslo")

    assert crash_everywhere(app, scenario) > 10
