"""What follows an attempt that has failed: the workflow gets the error, or the step tries again."""

import zlib
from typing import Any, NamedTuple

from torpor.engine.live import CallOutcome, LiveRun
from torpor.model import journal as j
from torpor.model.duration import to_seconds
from torpor.model.failures import describe_error, encode_error
from torpor.model.ledger import OpenCall
from torpor.model.logs import log
from torpor.model.names import step_key
from torpor.model.times import later
from torpor.workflow.steps import Retry

_DEFAULT_RETRY = Retry()


class Failure(NamedTuple):
    """How the latest attempt of a step went wrong."""

    call: OpenCall
    error: BaseException
    counted: bool = True
    """Whether it uses up one of the step's attempts."""
    crashed: bool = False


def record_failure(
    live: LiveRun, failure: Failure, options: dict[str, Any], now: float, pauses: dict[int, float]
) -> None:
    """Give the workflow the error, or else record when the step is to be tried again.

    Args:
        live: The run.
        failure: What went wrong.
        options: The step's.
        now: The time.
        pauses: Gets an item if a limited step was told to come back later: see `Runner.pauses`.
    """
    call, error, counted, crashed = failure
    future = live.execution.open[call.position]
    retry: Retry = options.get("retry", _DEFAULT_RETRY)
    pause = retry.asked_delay(error, now)
    if pause and options.get("limit"):
        pauses[call.position] = later(now, min(pause, to_seconds(retry.max_delay)))
    failures = call.failures + 1
    # What a stalled turn did to the step does not count. A replay repeats any earlier cancel.
    is_stalled = live.mismatch is not None
    was_last = options.get("at_most_once") or (future.no_more_attempts and not is_stalled)
    if future.cancel_requested and not (future.shielded or is_stalled):
        live.deliver(CallOutcome(call.position, "cancelled"))
        return
    if was_last or (counted and retry.gives_up(failures, error)):
        live.deliver(CallOutcome(call.position, "error", encode_error(error)))
        return
    if pause is None:
        pause = retry.backoff(failures, _jitter(live, call)) if counted and not crashed else 0
    encoded = encode_error(error)
    live.record(
        j.AttemptFailed(
            position=call.position,
            name=call.name,
            attempt=call.attempts,
            error=encoded,
            retry_at=later(now, pause),
            counted=counted,
            crashed=crashed,
        )
    )
    run_id = live.execution.run_id
    log.info(
        "Step %r of run %r is tried again in %.1f s, after %r",
        *(call.name, run_id, pause, describe_error(encoded)),
        extra={"run_id": run_id},
    )


def _jitter(live: LiveRun, call: OpenCall) -> float:
    """A number from 0 to 1 that differs between runs, and needs no source of randomness."""
    key = f"{step_key(live.incarnation, call.position)} {call.attempts}"
    return zlib.crc32(key.encode()) / 2**32
