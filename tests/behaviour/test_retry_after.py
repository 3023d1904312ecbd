"""Steps that say when, or whether, they are to be tried again."""

import email.message
import urllib.error
from types import SimpleNamespace

import pytest

from tests.behaviour.support import failure
from tests.behaviour.test_retries import gaps
from torpor import App, BadInput, Retry, RetryAfter, current_step
from torpor.testing import crash_everywhere


def too_many_requests(header):
    headers = email.message.Message()
    headers["Retry-After"] = header
    return urllib.error.HTTPError("http://localhost/", 429, "Too Many Requests", headers, None)


def test_retry_after_sets_the_delay_keeps_the_key_and_counts_as_an_attempt(begin):
    keys = []

    async def busy():
        keys.append(current_step().key)
        raise RetryAfter("90s" if current_step().attempt == 1 else "2h")

    async def flow(ctx):
        await ctx.options(retry=Retry(3, max_delay="10s")).run(busy)

    _, run = begin(flow)
    error = failure(run)
    assert (type(error), error.seconds) == (RetryAfter, 7200)
    assert gaps(run) == [90, 7200]
    assert keys == [keys[0]] * 3


def test_header_is_honoured_up_to_the_longest_delay(begin):
    async def busy():
        raise too_many_requests(["40", "9999", "0", "0"][current_step().attempt - 1])

    async def flow(ctx):
        await ctx.options(retry=Retry(4, max_delay="1m")).run(busy)

    _, run = begin(flow)
    failure(run)
    assert gaps(run) == [40, 60, pytest.approx(4, rel=0.11)]


def test_header_of_an_error_that_carries_a_response_is_honoured(begin):
    async def busy():
        error = ConnectionError("busy")
        error.response = SimpleNamespace(headers={"retry-after": "Tue, 01 Jan 2041 00:02:00 GMT"})
        raise error

    async def flow(ctx):
        await ctx.options(retry=Retry(2)).run(busy)

    _, run = begin(flow)
    failure(run)
    assert gaps(run) == [120]


def test_when_retries_only_what_it_accepts(begin):
    async def status():
        raise ValueError(503 if current_step().attempt < 3 else 400)

    async def flow(ctx):
        await ctx.options(retry=Retry(when=lambda error: error.args[0] >= 500)).run(status)

    _, run = begin(flow)
    assert failure(run).args == (400,)
    assert len(gaps(run)) == 2


def test_when_that_raises_gives_the_workflow_the_steps_own_error(begin):
    async def down():
        raise ConnectionError("down")

    async def flow(ctx):
        await ctx.options(retry=Retry(when=lambda error: error.status == 503)).run(down)

    _, run = begin(flow)
    assert type(failure(run)) is ConnectionError


def test_when_is_not_asked_about_a_crash():
    app = App("shop")

    @app.workflow
    async def flow(ctx):
        return await ctx.options(retry=Retry(when=lambda error: False)).run(abs, -1)

    def scenario(sim):
        assert sim.start("run", flow).result() == 1

    crash_everywhere(app, scenario)


def test_bad_input_is_refused_at_once():
    with pytest.raises(TypeError, match="right: Retry"):
        Retry(when=ConnectionError)
    with pytest.raises(BadInput, match="not a duration"):
        RetryAfter("soon")
