"""Runs that compete for a few limits, under all the faults of `World`.

python -m tests.simulation.limits FIRST_SEED HOW_MANY
"""

import asyncio
import contextlib
import logging
import sys
from collections import Counter
from unittest import mock

import torpor
from tests.simulation.clock import VirtualLoop
from tests.simulation.faults import WatchedStore
from tests.simulation.limits_oracle import LimitsOracle
from tests.simulation.world import PATIENCE, STORM, World
from torpor import App, Limit, Retry
from torpor.model.backend import Start
from torpor.model.start_options import StartOptions
from torpor.model.store import FINAL
from torpor.model.values import encode

# A program takes these only in order of name, so that it cannot deadlock.
RUNS = Limit("a", concurrent=2)
LIMITS = {
    "b": Limit("b", concurrent=1),
    "c": Limit("c", concurrent=2),
    "d": Limit("d", concurrent=1, rate="2/10s"),
    "e": Limit("e", rate="3/20s"),
}
KEYED = Limit(
    "f", concurrent=1, rate="1/5s", key=lambda label, style, names, around: len(label) % 2
)


def block(rng, free="bcdef", depth=0):
    return [_operation(rng, free, depth) for _ in range(rng.randint(1, 2 if depth else 3))]


def _operation(rng, free, depth):
    weights = {"step": 8, "sleep": 1}
    if depth < 2:
        weights |= {"hold": 4 * (free[0] < "d"), "gather": 2, "timeout": 1, "call": 0.7}
    match rng.choices([*weights], [*weights.values()])[0]:
        case "step":
            style = rng.choices(["plain", "flaky", "told", "fatal", "slow"], [12, 2, 1, 1, 0.5])
            return "step", style[0], "".join(rng.sample(free, rng.choice([0, 1, 1, 1, 2])))
        case "sleep":
            return "sleep", rng.choice([0.3, 5, 70])
        case "hold":
            inside = block(rng, free[1:], depth + 1)
            return "hold", free[0], [("step", "plain", ""), *inside, ("step", "plain", "")]
        case "gather":
            return "gather", block(rng, free, depth + 1), block(rng, free, depth + 1)
        case "timeout":
            return "timeout", rng.choice([0.3, 5, 20]), block(rng, free, depth + 1)
    return "call", block(rng, free, depth + 1)


def build(world, release):
    """Release 0 has lost the workflows by mistake, so that runs stall."""
    app = App("sim", max_parallel_steps=3)
    oracle = world.oracle

    async def work(label, style, names, around):
        step = torpor.current_step()
        own = [(KEYED, len(label) % 2) if name == "f" else (LIMITS[name], "") for name in names]
        held = [(LIMITS.get(name, RUNS), "", where) for name, where in around]
        oracle.step_began(step, label, style)
        oracle.attempt_began(step, own, held)
        try:
            await asyncio.sleep(35 if style == "slow" else world.rng.choice([0, 0.05, 1.5, 4]))
        finally:
            oracle.attempt_ended(step)
        errors = {"flaky": ConnectionError(), "told": torpor.RetryAfter(7), "fatal": torpor.Fatal()}
        if step.attempt == 1 and style in errors:
            raise errors[style]

    async def play(ctx, operations, path, around):
        for index, operation in enumerate(operations):
            label = f"{path}.{index}"
            match operation:
                case ["step", style, names]:
                    limits = [LIMITS.get(name, KEYED) for name in names]
                    limited = ctx.options(limit=limits, retry=Retry(attempts=None))
                    await limited.run(work, label, style, names, around)
                case ["sleep", seconds]:
                    await ctx.sleep(seconds)
                case ["hold", name, body]:
                    async with ctx.hold(LIMITS[name]):
                        await play(ctx, body, label, [*around, (name, label)])
                case ["gather", left, right]:
                    await asyncio.gather(
                        play(ctx, left, f"{label}l", around), play(ctx, right, f"{label}r", around)
                    )
                case ["timeout", seconds, body]:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(seconds):
                            await play(ctx, body, label, around)
                case ["call", body]:
                    with contextlib.suppress(torpor.RunCancelled, torpor.WorkflowNotFound):
                        await ctx.call("free", label, body, 0)

    async def main(ctx, label, operations, restarts, around=()):
        await play(ctx, operations, f"{label}#{restarts}", [*around])
        if restarts:
            await ctx.restart(label, operations, restarts - 1, around)

    if release:
        app.workflow(main, name="free")
        app.workflow(main, name="limited", limit=RUNS)
    return app


class LimitsStore(WatchedStore):
    async def delete(self, record):
        if done := await super().delete(record):
            self._oracle.deleted(record)
        return done


class LimitsWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        self.oracle = LimitsOracle()
        self.oracle.check_signals = lambda *_: None  # Nothing here sends one.
        self.store = LimitsStore(self.oracle)
        self.releases = {release: build(self, release) for release in (0, 1)}

    def plan(self):
        rng = self.rng
        client = self.client

        def soon():
            return rng.choice([0, rng.uniform(0, 10), rng.uniform(0, STORM)])

        # Some seeds only keep a rate full, which the others seldom do for long.
        rush = [("step", "plain", rng.choice("def"))] * 3 if rng.random() < 0.3 else None
        for number in range(rng.randint(3, 6)):
            id = f"r{number}"
            workflow = rng.choice(["free", "limited"])
            around = [("a", id)] if workflow == "limited" else []
            arguments = [id, encode(rush or block(rng)), rng.choice([0, 0, 0, 1]), encode(around)]
            options = StartOptions(priority=rng.choice([0, 0, 0, 3, -2]))
            start = Start(id, workflow, arguments, {}, {}, "sim", options)
            self.later(0 if rush else soon(), client.start, start)
        meddling = (self.pause,), (client.cancel,), (client.cancel, True), (client.retry,)
        for operation, times in zip(meddling, (1, 1, 1, 6), strict=True):
            for _ in range(rng.randint(0, times)):
                self.later(soon(), self.on_any_run, *operation)
        if rng.random() < 0.25:
            self.later(soon(), self.roll_out, [0, 1])

    async def finish(self):
        """Every waiter must get its turn, and then the limits must leave nothing behind."""
        oracle = self.oracle
        await asyncio.sleep(50)  # For the last of the frozen to thaw.
        idle = 0
        while not (oracle.broken or self.errors):
            waiting = [record for record in oracle.records.values() if record.status not in FINAL]
            if not (waiting or oracle.limits):
                break
            before = oracle.seen["Settled"]
            await asyncio.sleep(10)
            oracle.check_leaks()
            idle = idle + 10 if oracle.seen["Settled"] == before else 0
            if waiting:
                oracle.expect(idle < PATIENCE, f"a run never gets its turn: {waiting}")
            else:
                oracle.expect(idle < 300, f"an idle limit is left: {oracle.limits}")
        oracle.check_bounds(has_skew=bool(self.faults["skew"]))


def simulate(seed):
    """What the seed exercised. Raises AssertionError, with the seed, if a promise was broken."""
    world = LimitsWorld(seed)
    logging.disable(logging.CRITICAL)
    try:
        with (
            # Or each process that boots would read the test's modules, to work out its build.
            mock.patch("torpor.engine.engine.build_of", lambda app: str(len(app.workflows))),
            asyncio.Runner(loop_factory=VirtualLoop) as runner,
        ):
            runner.run(world.live())
    finally:
        logging.disable(logging.NOTSET)
    if world.errors:
        raise AssertionError(f"Seed {seed}: the engine raised.") from world.errors[0]
    assert not world.oracle.broken, f"Seed {seed}: {world.oracle.broken[0]}"
    return world.oracle.seen


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    seen = Counter()
    for seed in range(first, first + count):
        try:
            seen += simulate(seed)
        except AssertionError as error:
            print(error, repr(error.__cause__ or ""), flush=True)
            seen["failures"] += 1
    print(", ".join(f"{name} {n:,}" for name, n in sorted(seen.items()) if "retry of" not in name))
    sys.exit(bool(seen["failures"]))
