"""The simulation of outages, and the bugs that it must catch."""

from collections import Counter

import pytest

from tests.simulation.outages import Outages
from torpor.engine.runner import Runner
from torpor.engine.wake import Wake

SEEDS = range(40)


def test_no_live_worker_loses_a_result_to_an_outage():
    seen = sum(map(Outages.simulate, SEEDS), Counter())
    assert seen["result held"] > len(SEEDS) / 4


def results_are_dropped(patch):
    patch(Runner, "has_work_to_lose", lambda self: False)


def a_rival_takes_over_at_once(patch):
    patch(Wake, "_holder_may_return", lambda self: False)


def a_rival_waits_for_only_one_pause(patch):
    patch("torpor.engine.wake._GRACE_AFTER_OUTAGE", 4)


@pytest.mark.parametrize(
    "bug", [results_are_dropped, a_rival_takes_over_at_once, a_rival_waits_for_only_one_pause]
)
def test_the_simulation_catches(bug, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=r"Seed \d+: .*ran again"):
        for seed in range(300):
            Outages.simulate(seed)
