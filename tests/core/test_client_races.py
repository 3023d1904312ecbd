"""A client's call that meets a restart of its run, or the closing of its client."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from torpor import Client, Fatal, RunFinished, StoreError
from torpor.client.blocking import Portal


async def test_history_never_joins_the_journals_from_before_and_after_a_restart(
    app, stage, monkeypatch
):
    @app.workflow
    async def chapters(ctx, chapter: str):
        for _ in range(3):
            await ctx.run(str, chapter)
        await ctx.wait_for_signal("next")
        await ctx.restart("new")

    engine = stage.engine(app)
    run = await Client(engine.control).start("run", chapters, "old")
    await engine.wake("run")
    read_page = engine.control.history

    async def restart_after_the_first_page(id, cursor=None, limit=None):
        page = await read_page(id, cursor=cursor, limit=3)
        if page.events[0].value == {"chapter": "old"}:
            await run.send_signal("next")
            await engine.wake("run")
            await engine.wake("run")
        return page

    monkeypatch.setattr(engine.control, "history", restart_after_the_first_page)
    returned = [event.value for event in await run.history() if event.type == "returned"]
    assert returned == ["new"] * 3


def test_call_that_is_waiting_when_its_client_closes_says_so():
    portal = Portal()
    has_begun = threading.Event()

    async def wait():
        has_begun.set()
        await asyncio.Event().wait()

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(portal.wait, wait())
        assert has_begun.wait(60)
        portal.close()
        with pytest.raises(RuntimeError, match="is closed"):
            waiting.result(60)


def test_call_that_comes_while_its_client_closes_is_refused_and_does_not_hang():
    portal = Portal()
    is_closing = threading.Event()
    may_end = threading.Event()

    async def slow_to_cancel():
        try:
            await asyncio.Event().wait()
        finally:
            is_closing.set()
            await asyncio.to_thread(may_end.wait, 60)

    async def begin():
        return asyncio.create_task(slow_to_cancel())

    task = portal.wait(begin())
    portal.close(wait=False)
    assert is_closing.wait(60)
    try:
        with pytest.raises(RuntimeError, match="is closed"):
            portal.wait(asyncio.sleep(0.1))
        assert not task.done()
    finally:
        may_end.set()


async def test_question_that_was_never_put_is_not_pending(stage, app):
    @app.workflow
    async def flow(ctx):
        raise Fatal("no")

    await stage.start(app, flow)
    asker = stage.engine(app)

    async def refuse(append):
        raise StoreError("the disk is full")

    asker.store.once("append", refuse)
    with pytest.raises(StoreError):
        await asker.control.ask("run", "price", None, "key", 0)
    await stage.engine(app).wake("run")

    async def retry_after_the_read(load):
        record = await load()
        await stage.engine(app).control.retry("run")
        return record

    asker.store.once("load", retry_after_the_read)
    with pytest.raises(RunFinished):
        await asker.control.ask("run", "price", None, "key", 0)
