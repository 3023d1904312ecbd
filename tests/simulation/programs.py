"""Random workflows: a generator of small programs, and the app that interprets them."""

import asyncio
import contextlib

import torpor
from torpor import App, Retry

SIGNALS = ("a", "b")
SHAPES = ("arguments", "lambda", "method")
"""The ways in which a step is told what to work on."""
ROOTS = ("r0", "r1", "r2")
_LEAVES = {
    "step": 8,
    "sleep": 3,
    "wait": 4,
    "send": 1.5,
    "promise": 1,
    "patch": 1,
    "fan": 1,
    "loop": 1,
    "choice": 2,
}
_BRANCHES = {"gather": 2, "race": 2, "timeout": 1.5, "finally": 1, "call": 2, "spawn": 0.5}


def block(rng, depth=0):
    return [_operation(rng, depth) for _ in range(rng.randint(1, 2 if depth else 4))]


def _operation(rng, depth):
    weights = _LEAVES | _BRANCHES if depth < 2 else _LEAVES
    (kind,) = rng.choices([*weights], [*weights.values()])
    seconds = rng.choice([0, 0.3, 2, 5, 20, 70])
    match kind:
        case "step":
            style = rng.choices(["plain", "flaky", "once", "fatal", "slow"], [10, 3, 2, 1, 0.5])
            return kind, style[0]
        case "sleep" | "promise" | "choice":
            return kind, seconds
        case "fan" | "loop":
            return kind, rng.choice(SHAPES)
        case "wait":
            return kind, rng.choice(SIGNALS), rng.choice([seconds, seconds, None])
        case "send":
            return kind, rng.choice(ROOTS), rng.choice(SIGNALS)
        case "gather" | "race" | "finally":
            return kind, block(rng, depth + 1), block(rng, depth + 1)
        case "timeout":
            return kind, seconds, block(rng, depth + 1)
        case "call" | "spawn":
            return kind, block(rng, depth + 1)
    return (kind,)


def build(world, release):
    """Release 1 is the first. 2 adds a patch and a version. 0 has lost the workflow by mistake."""
    app = App("sim", max_parallel_steps=3)
    oracle, rng = world.oracle, world.rng

    async def work(label, style):
        step = torpor.current_step()
        oracle.step_began(step, label, style)
        await asyncio.sleep(35 if style == "slow" else rng.choice([0, 0, 0.05, 1.5]))
        if style == "flaky" and step.attempt < 3:
            raise ConnectionError(label)
        if style == "fatal" and step.attempt == 1:
            raise torpor.Fatal(label)
        return label

    async def publish(label, promise_id):
        world.settle_later(promise_id, label)

    class Job:
        def __init__(self, label):
            self.label = label
            self.key = release  # Rotated with each release.

        async def run(self):
            return await work(self.label, "plain")

    def call(ctx, label, style="plain", shape="arguments"):
        options = ctx.options(at_most_once=style == "once", retry=Retry(attempts=None))
        if shape == "lambda":
            return options.run(lambda: work(label, style))
        return options.run(Job(label).run) if shape == "method" else options.run(work, label, style)

    async def step(ctx, label, style="plain", shape="arguments"):
        with contextlib.suppress(torpor.StepInterrupted):
            got = await call(ctx, label, style, shape)
            oracle.expect(got == label, f"step {label} was given the result of {got}")

    async def loop(ctx, label, shape):
        """As over a set, whose order in another process may differ. That must stall the run."""
        labels = [f"{label}x", f"{label}y"]
        with ctx.unchecked():
            if not world.calm and oracle.has_outcome(labels[0]) and rng.random() < 0.3:
                oracle.seen["reordered"] += 1
                labels.reverse()
        got = [await call(ctx, each, shape=shape) for each in labels]
        oracle.expect(got == labels, f"loop {labels} was given the result of {got}")

    async def play(ctx, operations, path):
        for index, operation in enumerate(operations):
            await perform(ctx, operation, f"{path}.{index}")

    async def perform(ctx, operation, label):
        match operation:
            case ["step", style]:
                await step(ctx, label, style)
            case ["sleep", seconds]:
                before = ctx.now()
                await ctx.sleep(seconds)
                slept = (ctx.now() - before).total_seconds()
                oracle.expect(slept >= seconds - 1e-5, f"sleep {label} ended early")
            case ["wait", name, timeout]:
                if signal := await ctx.wait_for_signal(name, timeout=timeout):
                    ctx.heard.append(signal.payload)
            case ["send", target, name]:
                with contextlib.suppress(torpor.RunNotFound, torpor.RunFinished):
                    await ctx.send_signal(target, name, label)
                    oracle.expect(label in oracle.accepted, f"signal {label} was not delivered")
            case ["promise", timeout]:
                promise = await ctx.promise()
                await ctx.run(publish, label, promise.id)
                with contextlib.suppress(TimeoutError):
                    got = await promise.result(timeout)
                    oracle.expect(got == label, f"promise {label} was given {got}")
            case ["patch"]:
                if release == 2 and ctx.patched(label):
                    await step(ctx, label)
            case ["choice", seconds]:
                is_new = release == 2 and ctx.patched(label)
                await ctx.sleep(seconds)
                await step(ctx, f"{label}{'new' if is_new else 'old'}")
            case ["fan", shape]:
                # Another order on every replay, as over a set in another process.
                with ctx.unchecked():
                    letters = rng.sample("wxyz", 4)
                await asyncio.gather(*(step(ctx, label + c, shape=shape) for c in letters))
            case ["loop", shape]:
                await loop(ctx, label, shape)
            case ["gather", left, right]:
                await asyncio.gather(play(ctx, left, f"{label}l"), play(ctx, right, f"{label}r"))
            case ["race", left, right]:
                branches = play(ctx, left, f"{label}l"), play(ctx, right, f"{label}r")
                tasks = [asyncio.create_task(branch) for branch in branches]
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
            case ["timeout", seconds, body]:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await play(ctx, body, label)
            case ["finally", body, clean_up]:
                try:
                    await play(ctx, body, label)
                finally:
                    await play(ctx, clean_up, f"{label}f")
            case ["call", body]:
                with contextlib.suppress(torpor.RunCancelled, torpor.WorkflowNotFound):
                    got = await ctx.call("main", label, body, 0)
                    oracle.expect(got == label, f"call {label} was given the result of {got}")
            case ["spawn", body]:
                await ctx.spawn("main", label, body, 0)

    async def main(ctx, label, operations, restarts, heard=()):
        ctx.heard = [*heard]
        await play(ctx, operations, f"{label}#{restarts}")
        if restarts:
            await ctx.restart(label, operations, restarts - 1, ctx.heard)
        return label

    for version in range(1, release + 1):
        app.workflow(main, version=version)
    return app
