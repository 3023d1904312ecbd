"""Loading a module that is inside a package, by its name or by its path."""

from pathlib import Path

import pytest

NAMED = """
@app.workflow
async def name(ctx):
    return __name__
"""


@pytest.fixture
def package(flow):
    def write(body, place="shop", has_init=True):
        Path(place).mkdir(parents=True, exist_ok=True)
        if has_init:
            Path(place, "__init__.py").touch()
        Path(place, "prices.py").write_text("TEA = 3")
        return flow(body, f"{place}/flows.py")

    return write


@pytest.mark.parametrize("line", ["from .prices import TEA", "from shop.prices import TEA"])
@pytest.mark.parametrize(
    "spec",
    ["shop.flows", "shop.flows:app", "shop.flows:name", "shop/flows.py", "shop/flows.py:app"],
)
def test_module_of_a_package_loads_under_its_full_name(torpor, package, line, spec):
    package(line + NAMED)
    assert torpor("run", spec).result == "shop.flows"


@pytest.mark.parametrize("has_init", [True, False])
@pytest.mark.parametrize("place", ["shop", "src/shop"])
def test_path_finds_the_top_of_its_package(spawn, package, place, has_init):
    file = package("from shop.prices import TEA" + NAMED, place, has_init)
    assert spawn("run", file).wait().result == "shop.flows"


def test_path_that_needs_no_package_keeps_its_short_name(torpor, package):
    file = package("import prices" + NAMED)
    Path("shop/__init__.py").write_text("raise SystemExit('It is not to be run.')")
    assert torpor("run", file).result == "flows"


def test_class_stored_under_the_short_name_is_found_under_the_full_one(spawn, torpor, package):
    file = package("""
        from dataclasses import dataclass

        @dataclass
        class Receipt:
            total: int

        def pay():
            return Receipt(3)

        @app.workflow
        async def order(ctx):
            receipt = await ctx.run(pay)
            await ctx.wait_for_signal("go")
            return [type(receipt) is Receipt, __name__]
    """)
    first = spawn("run", file, "--id", "a").until("wait for signal")
    first.popen.kill()
    first.wait()
    torpor("signal", "a", "go")
    assert torpor("check", "shop.flows").status == 0
    assert torpor("run", "shop.flows", "--id", "a").result == [True, "shop.flows"]


def test_after_the_colon_a_workflow_comes_before_a_variable(torpor, package):
    package("""
        other = App("other")

        @app.workflow(name="other")
        async def sell(ctx):
            return "sold"

        @other.workflow
        async def buy(ctx):
            return "bought"

        second = other
    """)
    assert torpor("run", "shop.flows:other").result == "sold"
    assert torpor("run", "shop.flows:second").result == "bought"
    assert "no workflow 'third'" in torpor("run", "shop.flows:third").refusal


def test_worker_takes_a_module(spawn, torpor, package):
    package("from .prices import TEA" + NAMED)
    spawn("worker", "shop.flows:app")
    assert torpor("start", "shop/flows.py", "--id", "a").status == 0
    assert torpor("result", "a").result == "shop.flows"


def test_missing_module_is_told_from_a_missing_import(torpor, package):
    package("from .prices import TEA\nimport no_such_package")
    assert "no such module" in torpor("run", "shop.flaws").refusal
    for spec in "shop.flows", "shop/flows.py":
        message = torpor("run", spec).refusal
        assert "No module named 'no_such_package'" in message
        assert "relative import" not in message
        assert all("flows.py" in line for line in message.splitlines() if 'File "' in line)


def test_start_takes_a_module_unless_a_deployed_workflow_has_its_name(torpor, package, flow, park):
    package("from .prices import TEA" + NAMED)
    assert torpor("start", "shop.flows", "--json").json["workflow"] == "name"
    park(flow(NAMED.replace("@app.workflow", '@app.workflow(name="shop.flows")')))
    assert torpor("start", "shop.flows", "--json").json["workflow"] == "shop.flows"
    assert torpor("start", "shop.flows:app", "--json").json["workflow"] == "name"


def test_failing_lifespan_is_named_and_the_run_waits_for_the_mended_one(torpor, package):
    code = """
        async def open_pool():
            yield Path("pool").read_text()

        app = App("shop", lifespan=open_pool)

        @app.workflow
        async def order(ctx):
            step = torpor.current_step
            return await ctx.run(lambda: [step().state, step().attempt])
    """
    package(code)
    failed = torpor("run", "shop.flows", "--id", "a")
    assert failed.status == 2
    assert 'Error: The lifespan open_pool() of app "shop" failed with FileNotFound' in failed.err
    Path("pool").write_text("open")
    assert torpor("run", "shop.flows", "--id", "a").result == ["open", 1]
