"""Bugs in entering and leaving an app's lifespan."""

from tests.simulation.bugs.planting import planted_for
from torpor.engine import lifespan
from torpor.engine.lifespan import Lifespan


@planted_for("core/lifespan", "failing_lifespan_writes_nothing_however_often_a_function_is_rung")
def each_wake_enters_the_lifespan(patch):
    patch.edit(Lifespan.enter, "self._entering is None or", "True or")


@planted_for(
    "core/lifespan",
    "failing_lifespan_writes_nothing_however_often_a_function_is_rung",
    "LifespanFailed",
)
def a_failed_lifespan_is_not_tried_again(patch):
    patch.edit(Lifespan.enter, " or self._entering.done()", "")


@planted_for(
    "core/lifespan",
    "wake_that_is_cancelled_does_not_cancel_the_lifespan_for_others",
    "CancelledError",
)
def a_cancelled_wake_cancels_the_lifespan(patch):
    patch.edit(Lifespan.wait_for, "asyncio.shield(entering)", "entering")


@planted_for("core/lifespan", "lifespan_whose_background_task_dies_is_entered_again")
def a_lifespan_that_has_died_counts_as_entered(patch):
    patch.edit(Lifespan._hold, "self.is_ready = False", "pass")


@planted_for("core/lifespan", "lifespan_keeps_no_variable_of_the_request_that_entered_it")
def a_lifespan_keeps_a_requests_variables(patch):
    patch.edit(Lifespan.enter, "contextvars.Context()", "None")


@planted_for(
    "core/lifespan", "lifespan_that_exits_is_a_failure_and_does_not_end_the_process", "SystemExit"
)
def a_lifespan_that_exits_ends_the_process(patch):
    patch.edit(Lifespan._hold, "(Exception, SystemExit)", "Exception")


@planted_for("core/lifespan", "leaving_waits_for_the_code_after_the_yield")
def leaving_does_not_wait_for_the_lifespan(patch):
    patch.edit(Lifespan.leave, "await asyncio.wait([holder])", "pass")


@planted_for("core/lifespan", "leaving_waits_for_the_code_after_the_yield")
def the_code_after_a_yield_is_cancelled(patch):
    patch.edit(lifespan._until_cancelled, "asyncio.CancelledError", "")


@planted_for("core/lifespan", "leaving_before_the_yield_fails_those_that_wait")
def a_cancelled_lifespan_leaves_its_callers_waiting(patch):
    patch.edit(Lifespan._hold, 'self.fail(entering, "was cancelled before its yield.")', "pass")


@planted_for("core/lifespan", "try_that_was_given_up_is_left_and_lets_no_step_run")
def a_try_that_was_given_up_counts(patch):
    patch.edit(Lifespan._hold, "if entering.done():", "if False:")
