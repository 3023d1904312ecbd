"""Bugs that show when builds overlap, or when the store is down."""

from tests.simulation.bugs.planting import planted
from torpor.engine.deployment import Deployer
from torpor.engine.rollout import ROLLOUT
from torpor.engine.runner import Runner
from torpor.engine.schedules import Schedules
from torpor.engine.wake import Wake


def abandoned_when(patch, rule):
    async def is_abandoned(self, request):
        return rule(request)

    patch(Schedules, "_is_abandoned", is_abandoned)


@planted("schedules", "missed a time|lost for good")
def an_unknown_schedule_is_deleted_at_once(patch):
    abandoned_when(patch, lambda request: True)


@planted("schedules", "missed a time|lost for good")
def an_outage_counts_as_a_rollouts_time(patch):
    abandoned_when(patch, lambda request: request.lateness >= ROLLOUT)


@planted("schedules", "never deleted")
def an_unknown_schedule_is_kept(patch):
    abandoned_when(patch, lambda request: False)


@planted("schedules", "lost for good", "weak freeze", "create schedule")
def a_superseded_build_arms_its_schedules(patch):
    arm = Schedules.arm
    patch(Schedules, "arm", lambda self, since: arm(self, since, is_recorded=False))


@planted("schedules", "lost for good|never deleted")
def a_build_that_has_gone_stays_recorded(patch):
    async def ask_nothing(self):
        pass

    patch(Deployer, "question_other_build", ask_nothing)


@planted("outages", "ran again")
def results_are_dropped(patch):
    patch(Runner, "has_work_to_lose", lambda self: False)


@planted("outages", "ran again")
def a_rival_takes_over_at_once(patch):
    patch(Wake, "_holder_may_return", lambda self: False)


@planted("outages", "ran again")
def a_rival_waits_for_only_one_pause(patch):
    patch("torpor.engine.wake._GRACE_AFTER_OUTAGE", 4)
