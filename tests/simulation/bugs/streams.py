"""Bugs in streams."""

import asyncio

from tests.simulation.bugs.planting import planted, planted_for
from torpor.control import streams
from torpor.engine.streaming import StepItems, StreamWriter
from torpor.replay.emitted import BodyItems


@planted("streaming", "lost or doubled")
def a_replay_gathers_nothing(patch):
    patch(BodyItems, "expect", lambda *_: None)


@planted("streaming", "lost items|out of order")
def a_result_does_not_wait_for_its_items(patch):
    patch(StepItems, "hurry", lambda *_: None)


@planted("streaming", "outlived their run")
def a_delete_leaves_the_stream(patch):
    patch("torpor.control.deletion.removal.find_stream", lambda *_: asyncio.sleep(0))


@planted("streaming", "lost or doubled")
def a_batch_is_written_again_after_a_crash(patch):
    patch.edit(StreamWriter._append, "before.batch == batch", "False")


@planted(
    "streaming", "out of order|lost or doubled|has a gap", "weak freeze", "load stream", "prompt"
)
def a_stale_writer_is_let_in(patch):
    patch.edit(StreamWriter._append, "before.run_revision > lease.record.revision", "False")


@planted("streaming", "outlived their run", "weak freeze", "create stream")
def a_stream_is_made_for_a_run_that_has_gone(patch):
    patch.edit(StreamWriter._create, "await lease.refresh()", "pass")


@planted("streaming", "reader missed")
def a_reader_stops_when_the_run_ends(patch):
    patch.edit(streams._read, "is_last and ", "")


@planted("streaming", "lost or doubled")
def a_fork_does_not_emit_in_its_first_turn(patch):
    patch(BodyItems, "gather_this_turn", lambda _: None)


@planted("streaming", "lost or doubled")
def a_turn_that_emitted_is_not_marked(patch):
    patch(BodyItems, "has_any_of_this_turn", False)


@planted_for("core/streaming", "empty_stream_of_a_writer_that_dies_is_swept")
def an_empty_stream_stays_for_good(patch):
    patch.edit(StreamWriter._create, "later(self._table.now(), _EMPTY_FOR)", "None")
