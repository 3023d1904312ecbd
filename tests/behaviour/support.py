"""What the topics share. Classes live here, at the top of a module, so that replay finds them."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from torpor import App, Retry, RunFailed, RunStalled

# In the future, so that a store's own expiry of old items never acts during a test.
START = datetime(2041, 1, 1, tzinfo=UTC)
ONCE = Retry(attempts=1)


class CardDeclined(Exception):
    def __init__(self, card, code):
        super().__init__(f"{card} was declined with {code}")
        self.card, self.code = card, code


@dataclass
class Approval:
    by: str
    amount: int


class Notes(list):
    """A list with a step, `note`, that adds to it. It shows which steps really ran."""

    async def note(self, value):
        self.append(value)
        return value


async def echo(value):
    return value


async def decline():
    raise CardDeclined("visa", 51)


def after(**length):
    return START + timedelta(**length)


def failure(run):
    """The exception with which the run fails."""
    with pytest.raises(RunFailed) as caught:
        run.result()
    return caught.value.__cause__


def events(run, type):
    return [event for event in run.history() if event.type == type]


def app_of(*versions):
    """An app whose workflow "order" has these versions, from 1. None leaves one out."""
    app = App("shop")
    for version, fn in enumerate(versions, 1):
        if fn:
            app.workflow(fn, name="order", version=version)
    return app


def change(simulate, old, new):
    """Start a run under the old code, and deploy the new once it waits."""
    sim = simulate(app_of(old))
    run = sim.start("run", "order")
    sim.advance(0)
    sim.deploy(app_of(new))
    return sim, run


def stall(run):
    with pytest.raises(RunStalled) as caught:
        run.result()
    assert (run.info().status, run.info().error) == ("stalled", str(caught.value))
    return str(caught.value)
