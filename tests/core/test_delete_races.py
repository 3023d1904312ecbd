"""A run that is retried or started afresh while it is being deleted is whole, or else gone."""

import asyncio
import contextlib
import itertools

import pytest

from tests.behaviour.support import ONCE
from tests.core.stage import Stage, until
from torpor import App, Client, RunNotFound, WrongStatus
from torpor.model.errors import StoreUnavailable
from torpor.model.store import Query
from torpor.testing.faults import Crash


def chat_app(has_stream):
    app = App("shop", retain="1d")
    failures = [ValueError()]

    async def work(fails):
        if fails and failures:
            raise failures.pop()

    @app.workflow
    async def chat(ctx, fails: bool):
        message = await ctx.wait_for_signal("say", str)
        if has_stream:
            ctx.emit(message.payload)
        if message.payload == "first":
            ctx.reply(message, "heard")
            await ctx.options(retry=ONCE).run(work, fails)
            if not fails:
                return
        await ctx.wait_for_signal("never")

    return app


class Chat:
    """A run that has answered a question, and then ended."""

    async def play(self, stage, fails, has_stream=True):
        app = chat_app(has_stream)
        await stage.start(app, "chat", fails)
        self.engine = stage.engine(app)
        self.deleter = stage.engine(app)
        await self.deleter.deploy()
        self.question = (await self.engine.control.ask("run", "say", "first", wait=0)).question
        await self.engine.wake("run")
        self.origin = (await stage.store.load("run")).origin
        self.fails = fails
        stage.now += 86_400
        return self

    async def delete(self, by):
        if by == "retain":
            await self.deleter.wake("run")
            return
        with contextlib.suppress(WrongStatus, RunNotFound):
            await self.deleter.control.delete("run")

    async def bring_back(self):
        client = Client(self.engine.control)
        if self.fails:
            await client.handle("run").retry()
        else:
            await client.signal_with_start("run", "say", "second", "chat", False)
        await self.engine.wake("run")

    async def items(self):
        return [item.value for item in (await self.engine.control.items("run")).items]


def before_call(number, store, interruption):
    """Await the interruption before that one of all the store's calls."""
    calls = itertools.count()

    async def around(method, *args, **kwargs):
        if next(calls) == number:
            await interruption()
        return await method(*args, **kwargs)

    store.around = dict.fromkeys(["load", "list", "read_journal", "commit", "delete"], around)


@pytest.mark.parametrize("by", ["client", "retain"])
@pytest.mark.parametrize("fails", [True, False], ids=["retry", "signal_with_start"])
@pytest.mark.parametrize("has_stream", [True, False])
async def test_run_that_comes_back_in_mid_delete_has_lost_nothing(by, fails, has_stream):
    outcomes = set()
    for number in itertools.count():
        async with contextlib.aclosing(Stage()) as stage:
            chat = await Chat().play(stage, fails, has_stream)
            interrupted = []

            async def interrupt(chat=chat, interrupted=interrupted):
                interrupted.append(True)
                with contextlib.suppress(WrongStatus):
                    await chat.bring_back()

            before_call(number, chat.deleter.store, interrupt)
            await chat.delete(by)
            if not interrupted:
                break
            record = await stage.store.load("run")
            is_kept = record is not None and record.origin == chat.origin
            outcomes.add(is_kept)
            said = ["first"] * is_kept + ["second"] * (not fails)
            if is_kept:
                answer = await chat.engine.control.answer("run", chat.question, wait=0)
                assert answer.value == "heard"
            else:
                assert not (await stage.store.list(Query("question"), None, 10)).records
            if said:
                assert await chat.items() == (said if has_stream else [])
    assert outcomes == {True, False}


async def die_after(delete):
    await delete()
    raise Crash


async def cut_off_delete(stage, fails):
    """Its stream has gone, and the rest is still there."""
    chat = await Chat().play(stage, fails)
    chat.deleter.store.once("delete", die_after)
    with pytest.raises(Crash):
        await chat.delete("client")
    return chat


async def test_half_deleted_run_is_not_retried(stage):
    chat = await cut_off_delete(stage, fails=True)
    with pytest.raises(WrongStatus, match="is being deleted"):
        await chat.bring_back()
    await chat.delete("client")
    assert await stage.store.load("run") is None


async def test_signal_with_start_finishes_a_delete_that_was_cut_off(stage):
    chat = await cut_off_delete(stage, fails=False)
    await chat.bring_back()
    assert (await stage.store.load("run")).origin != chat.origin
    assert await chat.items() == ["second"]


async def start_streaming(stage):
    """A run that has emitted and waits, its worker, and another process to delete it."""
    app = App("shop")

    @app.workflow
    async def chat(ctx):
        ctx.emit("hello")
        await ctx.wait_for_signal("never")

    run = await stage.start(app, chat)
    worker = stage.engine(app)
    await worker.wake("run")
    return run, worker, stage.engine(app)


@pytest.mark.parametrize("has_reported", [True, False])
async def test_worker_finishes_a_delete_that_was_cut_off(stage, has_reported):
    run, worker, deleter = await start_streaming(stage)
    if has_reported:
        await run.cancel(force=True)
    deleter.store.once("delete", die_after)
    with pytest.raises(Crash):
        await deleter.control.delete("run", force=True)
    assert await stage.store.load("run") is not None
    stage.now += 60
    await worker.wake("run")
    assert await stage.store.load("run") is None


async def test_worker_leaves_a_delete_that_is_under_way(stage):
    async def wake_and_lose_the_reply(commit):
        await commit()
        await worker.wake("run")
        raise StoreUnavailable("The reply was lost.")

    run, worker, deleter = await start_streaming(stage)
    await run.cancel(force=True)
    deleter.store.once("commit", wake_and_lose_the_reply)
    await deleter.control.delete("run")
    assert not deleter.store.around
    assert await stage.store.load("run") is None


class Pause:
    """Stands in for a call of the store, which is made only once the test lets it go on."""

    def __init__(self):
        self.is_reached = False
        self.go_on = asyncio.Event()

    async def __call__(self, call):
        self.is_reached = True
        await self.go_on.wait()
        return await call()


async def freeze_before_answering(stage, app):
    """Wake the run until its answer is in its journal, and is about to be copied for the asker."""
    worker, pause = stage.engine(app), Pause()

    async def around(load, id):
        return await pause(lambda: load(id)) if id.startswith("question/") else await load(id)

    worker.store.around["load"] = around
    wake = stage.wake(worker)
    await until(lambda: pause.is_reached)
    return wake, pause


@pytest.mark.parametrize("made_the_record", [False, True])
async def test_late_asker_does_not_bring_back_the_answer_of_a_deleted_run(stage, made_the_record):
    app = chat_app(has_stream=False)
    run = await stage.start(app, "chat", False)
    late_asker, asker_pause = stage.engine(app), Pause()

    async def lose_the_reply(create):
        await create()
        late_asker.store.once("create", asker_pause)
        raise StoreUnavailable("The reply was lost.")

    late_asker.store.once("create", lose_the_reply if made_the_record else asker_pause)
    late_ask = asyncio.create_task(late_asker.control.ask("run", "say", "first", "key", 0))
    await until(lambda: asker_pause.is_reached)
    await stage.engine(app).control.ask("run", "say", "first", "key", 0)
    wake, worker_pause = await freeze_before_answering(stage, app)
    await run.delete(force=True)

    asker_pause.go_on.set()
    with pytest.raises(RunNotFound):
        await late_ask
    worker_pause.go_on.set()
    await wake
    questions = (await stage.store.list(Query("question"), None, 10)).records
    assert not any(record.pages for record in questions)


async def test_key_that_is_used_again_after_a_day_does_not_get_the_old_answer(stage, app):
    @app.workflow
    async def echo(ctx):
        questions = [await ctx.wait_for_signal("say", str) for _ in range(2)]
        for question in questions:
            ctx.reply(question, question.payload)

    await stage.start(app, echo)
    engine = stage.engine(app)
    for payload in ("old", "new"):
        stage.now += 2 * 86_400
        pending = await engine.control.ask("run", "say", payload, "key", 0)
        await engine.wake("run")
    assert (await engine.control.answer("run", pending.question, wait=0)).value == "new"
