"""Bugs in forks and in deletes."""

import asyncio

from tests.simulation.bugs.planting import planted
from torpor.control import forks
from torpor.control.deletion.deleting import Deleter
from torpor.control.deletion.descendants import Descendants
from torpor.control.fork_point import ForkPoint
from torpor.engine.wake import Wake


@planted("forking", "before it was whole", "small bounds", "weak crash", "commit run", "prompt")
def a_fork_that_is_half_copied_is_worked(patch):
    patch.edit(Wake._claim, "if state.copying:", "if False:")


@planted("forking", "not whole", "small bounds", "weak crash", "commit run", "prompt")
def a_repeated_fork_takes_half_a_copy_for_done(patch):
    patch.edit(forks._Copy._create, "if not found.copying:", "if True:")


@planted("forking", "had inherited")
def a_fork_lacks_the_outcomes_that_came_later(patch):
    patch.edit(ForkPoint.entries, "index in self._later_outcomes", "False")


@planted("forking", "a fork took an unread")
def a_fork_inherits_unread_signals(patch):
    patch.edit(ForkPoint.entries, " and index not in self._unread", "")


@planted("erasing", "outlived its deleted family", "weak freeze", "late request", "create run")
def a_late_child_finds_no_note(patch):
    patch("torpor.engine.engine.is_late_child", lambda *_: asyncio.sleep(0, False))


@planted("erasing", "outlived its deleted family")
def children_are_found_only_in_journals(patch):
    patch(Descendants, "_take_children", lambda *_: asyncio.sleep(0))
    patch(Descendants, "_take_from_families", lambda *_: asyncio.sleep(0))


@planted("erasing", "outlived its deleted family")
def runs_below_a_deleted_one_are_not_looked_for(patch):
    patch(Descendants, "_take_from_families", lambda *_: asyncio.sleep(0))


@planted("erasing", "never ends")
def a_delete_does_not_tell_the_parent(patch):
    patch.edit(Deleter.delete, "await self._lifecycle.report(run)", "pass")


@planted("erasing", "question outlived")
def a_delete_leaves_the_questions(patch):
    patch("torpor.control.deletion.removal.delete_questions", lambda *_: asyncio.sleep(0))
