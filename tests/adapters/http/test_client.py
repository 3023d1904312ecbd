"""One set of client tests, run on a store and on a function's URL."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

import torpor
from tests.adapters.http import office
from tests.adapters.http.hosting import TOKEN, hosted, info_when
from tests.adapters.http.office import Declined, Invoice
from torpor.control.table import Table
from torpor.model import journal as j
from torpor.model.journal_text import write_page
from torpor.model.start import Start
from torpor_http import asgi_app

INVOICE = Invoice(Decimal("19.99"), datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Oslo")))
TYPED = [(1, 2.0), {3: b"\0"}, {"$": "tuple", "v": [1]}, 2**70, {"a"}, "\ud800 é", INVOICE]


@pytest.fixture(params=["store", "url"])
async def client(request, store_url):
    if request.param == "store":
        async with torpor.Worker(office.app, store_url), torpor.connect(store_url) as client:
            yield client
    else:
        api = asgi_app(office.app, store_url, token=TOKEN)
        async with hosted(api) as url, torpor.connect(url, token=TOKEN) as client:
            yield client


async def test_arguments_and_results_keep_their_types(client):
    assert await (await client.start(None, office.echo, TYPED)).result(30) == TYPED
    assert math.isnan(await (await client.start(None, "echo", value=math.nan)).result(30))
    doubled = await (await client.start(None, office.double, INVOICE, times=3)).result(30)
    assert doubled == Invoice(Decimal("59.97"), INVOICE.due)
    assert doubled.due.tzinfo == ZoneInfo("Europe/Oslo")


async def test_values_at_the_limits_of_size_and_depth_cross_both_ways(client):
    deep = ()
    for _ in range(95):
        deep = {1: deep}
    for value in ("é" * 1_000_000, deep):
        assert await (await client.start(None, office.echo, value)).result(30) == value


async def test_payloads_and_progress_keep_their_types(client):
    run = await client.start("typed", office.collect)
    await run.send_signal("item", TYPED)
    assert (await info_when(run, lambda info: info.progress)).progress == (TYPED,)
    await run.send_signal("item", "end")
    assert await run.result(30) == [TYPED]


async def test_ids_names_and_keys_with_awkward_characters_stay_what_they_are(client):
    for id in ["a b ", "café ☕", "100%", "%2F", "a?b=c#d", "a+b&c;d", "...", "a\\b", "é" * 256]:
        name = f"{id[:200]}/x/.."
        run = await client.start(id, office.collect, name)
        for _ in range(2):
            await run.send_signal(name, id, key=f" {id} ")
        await run.send_signal(name, "end")
        assert await (await client.get(id)).result(30) == [id]
        assert (await run.info()).id == id


async def test_signal_named_like_a_path_segment_arrives(client):
    run = await client.start("dots", office.collect, "..")
    await run.send_signal("..", "end")
    assert await run.result(30) == []


async def test_same_start_reconnects_and_another_conflicts(client):
    request = Start("one", "echo", [1], {}, {})
    assert [await client.backend.start(request) for _ in range(2)] == [True, False]
    with pytest.raises(torpor.RunConflict, match="other input"):
        await client.start("one", office.echo, 2)


async def test_text_from_a_command_line_is_read_by_the_annotation(client):
    await client.backend.start(Start("zip", "postcode", [], {}, {"zip": "01234"}))
    assert await (await client.get("zip")).result(30) == "01234"


async def test_wrong_calls_raise_their_own_exceptions(client):
    done = await client.start("done", office.echo)
    await done.result(30)
    waiting = await client.start("waiting", office.collect)
    for error, message, call in [
        (torpor.RunNotFound, 'no run "nope"', lambda: client.get("nope")),
        (torpor.WorkflowNotFound, "nope", lambda: client.start(None, "nope")),
        (torpor.BadInput, "missing the argument", lambda: client.start(None, "double")),
        (torpor.BadInput, "cannot hold", lambda: client.get("a/b")),
        (torpor.BadInput, "no status 'lost'", lambda: client.list(status="lost")),
        (torpor.BadInput, "signal's name", lambda: waiting.send_signal("")),
        (torpor.RunFinished, "finished", lambda: done.send_signal("item")),
        (torpor.WrongStatus, "Cancel it", waiting.delete),
        (torpor.WrongStatus, "Only a failed", waiting.retry),
        (torpor.PromiseNotFound, "No promise", lambda: client.resolve("a/b")),
        (TimeoutError, "still", lambda: waiting.result(0)),
    ]:
        with pytest.raises(error, match=message):
            await call()


async def test_failure_carries_the_workflows_exception_and_can_be_retried(client):
    run = await client.start("card", office.decline)
    with pytest.raises(torpor.RunFailed) as failure:
        await run.result(30)
    assert (type(failure.value.__cause__), failure.value.__cause__.code) == (Declined, 51)
    await run.retry(accept=True)
    assert "retried" in [event.type for event in await run.history()]


async def test_run_is_suspended_resumed_cancelled_and_deleted(client):
    run = await client.start("life", office.nap, 3600)
    info = await info_when(run, lambda info: info.status == "waiting")
    assert info.wake_at - datetime.now(UTC) > timedelta(minutes=58)
    assert (info.workflow, info.version, info.waiting_on) == ("nap", 1, ["sleep"])
    await run.suspend()
    await info_when(run, lambda info: info.status == "suspended")
    await run.resume()
    await info_when(run, lambda info: info.status == "waiting")
    await run.cancel()
    with pytest.raises(torpor.RunCancelled):
        await run.result(30)
    await run.delete()
    assert await client.list() == []


async def test_forced_cancel_ends_a_run_in_mid_step(client, tmp_path):
    run = await client.start("stuck", office.gated, str(tmp_path / "gate"))
    await info_when(run, lambda info: info.status == "running")
    await run.cancel(force=True)
    assert (await run.info()).status == "cancelled"
    assert "cancelling" not in [event.type for event in await run.history()]
    (tmp_path / "gate").touch()


async def test_promises_are_resolved_once_or_rejected(client):
    kept, broken = [await client.start(None, office.promised) for _ in range(2)]
    await client.resolve((await info_when(kept, lambda info: info.progress)).progress, TYPED)
    await client.reject((await info_when(broken, lambda info: info.progress)).progress, "no")
    assert [await kept.result(30), await broken.result(30)] == [TYPED, "rejected: no"]
    with pytest.raises(torpor.PromiseSettled):
        await client.resolve((await kept.info()).progress, 1)


async def test_listing_is_filtered_paged_and_newest_first(client):
    for number in range(3):
        await (await client.start(f"echo-{number}", office.echo)).result(30)
    await client.start("other", office.collect)
    assert [run.id for run in await client.list("completed")] == ["echo-2", "echo-1", "echo-0"]
    assert [run.id for run in await client.list(workflow="collect")] == ["other"]
    first = await client.backend.runs(limit=3)
    rest = await client.backend.runs(limit=3, cursor=first.cursor)
    assert [info.id for info in rest.runs] == ["echo-0"]


async def test_history_and_journal_larger_than_one_reply_come_whole(client):
    run = await client.start("bulky", office.bulky, steps=6, size=300_000)
    await run.result(30)
    returned = [event for event in await run.history() if event.type == "returned"]
    assert [(event.call, len(event.value)) for event in returned] == [
        (call, 300_000) for call in range(1, 7)
    ]
    last = await client.backend.history("bulky", cursor="last", limit=1)
    assert (last.events[-1].type, last.later) == ("completed", None)
    table = getattr(client.backend, "table", None) or Table(client.backend)
    record = await table.load("bulky")
    assert len(await table.pages(record, 0, record.pages)) == record.pages > 6
    assert await table.load("nope") is None


async def test_signals_left_in_the_inbox_are_named_and_come_whole(client):
    run = await client.start("backlog", office.collect)
    payloads = ["x" * 300_000, "é" * 900_000, "last"]
    for payload in payloads:
        await run.send_signal("unwanted", payload)
    assert (await run.info()).unread == ["unwanted"] * 3
    table = getattr(client.backend, "table", None) or Table(client.backend)
    record = await table.load("backlog")
    assert [message.value async for _, message in table.messages(record, 1, 3)] == payloads[1:]


async def test_workflows_are_listed_with_their_parameters(client):
    (found,) = [info for info in await client.backend.workflows() if info.name == "postcode"]
    assert [(p.name, p.type, p.required) for p in found.parameters] == [("zip", "str", True)]


async def test_one_page_that_is_past_lambdas_limit_crosses_in_small_replies(store_url):
    api = asgi_app(office.app, store_url, token=TOKEN, worker=False)
    sizes = []

    async def measured(scope, receive, send):
        async def note(message):
            sizes.append(len(message.get("body", b"")))
            await send(message)

        await api(scope, receive, note)

    values = [f'{number}"é' * 300_000 for number in range(5)]
    page = write_page(1.0, [j.Reported(value) for value in values])
    assert len(page.encode()) > 6_000_000
    async with hosted(measured) as url, torpor.connect(url, token=TOKEN) as client:
        run = await client.start("wide", office.echo)
        async with torpor.connect(store_url) as direct:
            store = direct.backend.table.store
            before = await store.load("wide")
            after = before._replace(revision=before.revision + 1, pages=before.pages + 1)
            assert await store.commit(before, after, page, check_inbox=False)
        remote = Table(client.backend)
        assert await remote.load("wide") == after
        assert (await remote.pages(after, 0, after.pages))[-1] == page
        assert [event.value for event in await run.history()][1:] == values
    assert max(sizes) < 2.1 * 1024 * 1024


async def test_options_of_a_start_reach_the_store(client):
    run = await client.options(priority=-3, delay="1h").start("later", office.echo, 1)
    info = await run.info()
    assert (info.status, info.priority) == ("pending", -3)
    assert (info.wake_at - info.created_at).total_seconds() == pytest.approx(3600, abs=1)
