"""No item is lost, doubled or misplaced, and no fork half made. Each planted bug must be caught."""

import asyncio
from collections import Counter

import pytest

from tests.simulation.streaming import simulate
from torpor.engine.streaming import StepItems
from torpor.replay.emitted import BodyItems


def test_streams_and_forks_hold_under_any_fault():
    seen = sum((simulate(seed) for seed in range(100)), Counter())
    exercised = ["forks", "later attempts", "crash", "freeze", "lost reply"]
    assert [name for name in exercised if not seen[name]] == []


def a_replay_gathers_nothing(patch):
    patch(BodyItems, "expect", lambda *_: None)


def a_result_does_not_wait_for_its_items(patch):
    patch(StepItems, "hurry", lambda *_: None)


def a_delete_leaves_the_stream(patch):
    patch("torpor.control.removal.remove_stream", lambda *_: asyncio.sleep(0))


BUGS = {
    a_replay_gathers_nothing: "lost or doubled",
    a_result_does_not_wait_for_its_items: "lost items|out of order",
    a_delete_leaves_the_stream: "outlived their run",
}


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)
def test_planted_bug_is_caught(bug, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=BUGS[bug]):
        for seed in range(100):
            simulate(seed)
