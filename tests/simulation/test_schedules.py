"""The simulation of schedules in a rollout, and the bugs that it must catch."""

from collections import Counter

import pytest

from tests.simulation import schedules as simulation
from torpor.engine.deployment import Deployer
from torpor.engine.rollout import ROLLOUT
from torpor.engine.schedules import Schedules


def test_no_schedule_is_lost_or_outlives_its_build():
    seen = sum(map(simulation.Schedules.simulate, range(40)), Counter())
    exercised = ["outage", "old restarted", "old stayed", "new stayed", "fired in the overlap"]
    assert [name for name in exercised if not seen[name]] == []


def abandoned_when(patch, rule):
    async def is_abandoned(self, request):
        return rule(request)

    patch(Schedules, "_is_abandoned", is_abandoned)


def an_unknown_schedule_is_deleted_at_once(patch):
    abandoned_when(patch, lambda request: True)


def an_outage_counts_as_a_rollouts_time(patch):
    abandoned_when(patch, lambda request: request.lateness >= ROLLOUT)


def an_unknown_schedule_is_kept(patch):
    abandoned_when(patch, lambda request: False)


def a_superseded_build_arms_its_schedules(patch):
    arm = Schedules.arm
    patch(Schedules, "arm", lambda self, since: arm(self, since, is_recorded=False))


def a_build_that_has_gone_stays_recorded(patch):
    async def ask_nothing(self):
        pass

    patch(Deployer, "question_other_build", ask_nothing)


BUGS = {
    an_unknown_schedule_is_deleted_at_once: "missed a time|lost for good",
    an_outage_counts_as_a_rollouts_time: "missed a time|lost for good",
    an_unknown_schedule_is_kept: "never deleted",
    a_superseded_build_arms_its_schedules: "lost for good",
    a_build_that_has_gone_stays_recorded: "lost for good|never deleted",
}


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)
def test_the_simulation_catches(bug, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=rf"Seed \d+: .*({BUGS[bug]})"):
        # The rarest of these bugs first shows at seed 85.
        for seed in range(80, 400):
            simulation.Schedules.simulate(seed)
