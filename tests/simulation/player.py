"""The app whose workflow performs a random program, and tells the oracles what it sees."""

import asyncio
import contextlib
import functools

import torpor
from tests.simulation.oracles.events import KEEPS
from tests.simulation.oracles.streams import WORDS
from tests.simulation.scenario import Scenario
from torpor import App, Limit, Retry

LIMITS = {
    "a": Limit("a", concurrent=2),
    "b": Limit("b", concurrent=1),
    "c": Limit("c", concurrent=2),
    "d": Limit("d", concurrent=1, rate="2/10s"),
    "e": Limit("e", rate="3/20s"),
    "f": Limit("f", concurrent=1, rate="1/5s", key=lambda label: len(label) % 2),
}
"""The first is that of the workflow "limited"."""
_FOR_EVER = Retry(attempts=None)
_DURATIONS = {"slow": [35], "long": [0, 0.05, 1.5, 4]}
_USUAL_DURATIONS = [0, 0, 0.05, 1.5]


async def work(label, style, limits="", around=()):
    """`around` has the limits that the run holds here, each with the label of its hold."""
    world = Scenario.current
    step = torpor.current_step()
    world.journals.step_began(step, label, style)
    own = [(LIMITS[name], len(label) % 2 if name == "f" else "") for name in limits]
    world.limits.attempt_began(step, own, [(LIMITS[name], "", hold) for name, hold in around])
    seconds = world.rng.choice(_DURATIONS.get(style, _USUAL_DURATIONS))
    try:
        if style == "emits":
            world.streams.step_emits(step, label)
            for word in range(WORDS):
                step.emit([label, word])
                await asyncio.sleep(seconds)
        else:
            await asyncio.sleep(seconds)
    finally:
        world.limits.attempt_ended(step)
    if style == "flaky" and step.attempt < 3:
        raise ConnectionError(label)
    if style == "told" and step.attempt == 1:
        raise torpor.RetryAfter(7)
    if style == "fatal" and step.attempt == 1:
        raise torpor.Fatal(label)
    return label


async def hand_out(label, promise_id):
    Scenario.current.settle_later(promise_id, label)


class Job:
    def __init__(self, label, style, key):
        self.label = label
        self.style = style
        self.key = key  # Rotated with each release.

    async def run(self):
        return await work(self.label, self.style)


class Player:
    """One execution. It has a method for each operation, which takes its label first."""

    def __init__(self, ctx, release, heard, said):
        self.ctx = ctx
        self.release = release
        self.world = Scenario.current
        self.expect = self.world.journals.expect_in_one_life
        self.heard = [*heard]
        self.said = [*said]

    async def play(self, operations, path, around):
        for index, (kind, *details) in enumerate(operations):
            await getattr(self, f"do_{kind}")(f"{path}.{index}", around, *details)

    def call_step(self, label, around, style="plain", limits="", shape="arguments"):
        given = {"limit": [LIMITS[name] for name in limits]} if limits else {}
        options = self.ctx.options(at_most_once=style == "once", retry=_FOR_EVER, **given)
        if shape == "lambda":
            return options.run(lambda: work(label, style))
        if shape == "method":
            return options.run(Job(label, style, self.release).run)
        if limits or around:
            return options.run(work, label, style, limits, around)
        return options.run(work, label, style)

    def payload(self, label):
        """A fork performs the same labels as its original, but not at the same times."""
        return f"{label} of {self.ctx.run_id} at {self.ctx.now().timestamp()}"

    async def do_step(self, label, around, *details, **options):
        with contextlib.suppress(torpor.StepInterrupted):
            got = await self.call_step(label, around, *details, **options)
            self.expect(got == label, f"step {label} was given the result of {got}")

    async def do_sleep(self, label, around, seconds):
        before = self.ctx.now()
        await self.ctx.sleep(seconds)
        slept = (self.ctx.now() - before).total_seconds()
        self.expect(slept >= seconds - 1e-5, f"sleep {label} ended early")

    async def do_wait(self, label, around, name, timeout):
        if signal := await self.ctx.wait_for_signal(name, timeout=timeout):
            self.heard.append(signal.payload)
            self.ctx.reply(signal, signal.payload)

    async def do_send(self, label, around, target, name):
        payload = self.payload(label)
        with contextlib.suppress(torpor.RunNotFound, torpor.RunFinished):
            await self.ctx.send_signal(target, name, payload)
            self.expect(payload in self.world.signals.delivered, f"{payload} was not delivered")

    async def do_event(self, label, around, name, timeout):
        await self.ctx.wait_for_event(name, timeout=timeout)

    async def do_publish(self, label, around, name):
        payload = f"{name} {self.payload(label)}"
        is_new = await self.ctx.publish(name, payload, keep=KEEPS[name])
        self.world.events.was_told(payload, is_new, self.ctx.now().timestamp())

    async def do_emit(self, label, around):
        for number in range(3):
            self.said.append([f"{label}.{number}", self.ctx.now().timestamp()])
            self.ctx.emit(self.said[-1])

    async def do_promise(self, label, around, timeout):
        promise = await self.ctx.promise()
        await self.ctx.run(hand_out, label, promise.id)
        with contextlib.suppress(TimeoutError):
            got = await promise.result(timeout)
            self.expect(got == label, f"promise {label} was given {got}")

    async def do_patch(self, label, around):
        if self.release == 2 and self.ctx.patched(label):
            await self.do_step(label, around)

    async def do_choice(self, label, around, seconds):
        is_new = self.release == 2 and self.ctx.patched(label)
        await self.ctx.sleep(seconds)
        await self.do_step(f"{label}{'new' if is_new else 'old'}", around)

    async def do_fan(self, label, around, shape):
        # Another order on every replay, as over a set in another process.
        with self.ctx.unchecked():
            letters = self.world.rng.sample("wxyz", 4)
        await asyncio.gather(*(self.do_step(label + each, (), shape=shape) for each in letters))

    async def do_loop(self, label, around, shape):
        """As over a set, whose order in another process may differ. That must stall the run."""
        world = self.world
        labels = [f"{label}x", f"{label}y"]
        with self.ctx.unchecked():
            may_differ = not world.is_calm and world.journals.has_outcome(
                self.ctx.run_id, labels[0]
            )
            if may_differ and world.rng.random() < 0.3:
                world.seen["reordered"] += 1
                labels.reverse()
        got = [await self.call_step(each, (), shape=shape) for each in labels]
        self.expect(got == labels, f"loop {labels} was given the result of {got}")

    async def do_hold(self, label, around, name, body):
        async with self.ctx.hold(LIMITS[name]):
            await self.play(body, label, [*around, [name, label]])

    async def do_gather(self, label, around, left, right):
        await asyncio.gather(*self.branches(label, around, left, right))

    async def do_race(self, label, around, left, right):
        tasks = [asyncio.create_task(each) for each in self.branches(label, around, left, right)]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def branches(self, label, around, left, right):
        return self.play(left, f"{label}l", around), self.play(right, f"{label}r", around)

    async def do_timeout(self, label, around, seconds, body):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.play(body, label, around)

    async def do_finally(self, label, around, body, clean_up):
        try:
            await self.play(body, label, around)
        finally:
            await self.play(clean_up, f"{label}f", around)

    async def do_call(self, label, around, body):
        with contextlib.suppress(torpor.RunCancelled, torpor.WorkflowNotFound):
            got, _ = await self.ctx.call("free", label, body, 0)
            self.expect(got == label, f"call {label} was given the result of {got}")

    async def do_spawn(self, label, around, body):
        await self.ctx.spawn("free", label, body, 0)


@functools.cache
def app_of(release):
    """Release 1 is the first. 2 adds a patch and a version. 0 has lost the workflows by mistake."""
    app = App("sim", max_parallel_steps=3)
    app.simulated_build = str(release)

    async def main(ctx, label, operations, restarts, around=(), heard=(), said=()):
        player = Player(ctx, release, heard, said)
        await player.play(operations, f"{label}#{restarts}", around)
        if restarts:
            await ctx.restart(label, operations, restarts - 1, around, player.heard, player.said)
        return [label, player.said]

    for version in range(1, release + 1):
        app.workflow(main, name="free", version=version)
        app.workflow(main, name="limited", version=version, limit=LIMITS["a"])
    return app
