"""Bugs in streams."""

import asyncio

from tests.simulation.bugs.planting import planted
from torpor.engine.streaming import StepItems
from torpor.replay.emitted import BodyItems


@planted("streaming", "lost or doubled")
def a_replay_gathers_nothing(patch):
    patch(BodyItems, "expect", lambda *_: None)


@planted("streaming", "lost items|out of order")
def a_result_does_not_wait_for_its_items(patch):
    patch(StepItems, "hurry", lambda *_: None)


@planted("streaming", "outlived their run")
def a_delete_leaves_the_stream(patch):
    patch("torpor.control.deletion.removal.remove_stream", lambda *_: asyncio.sleep(0))
