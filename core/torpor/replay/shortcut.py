"""The short way through a replay: a recorded step gives its result without suspending its task.

Most turns do just this: a task awaits one step, the loop goes idle, and the next turn wakes that
task with the step's result. No other code runs in between. So the task may as well be given the
result at once, which needs no future and no round of the loop.

The workflow must not be able to tell. So this way is taken only where all of these hold:

| what | who knows |
| --- | --- |
| The turn recorded this step and nothing else, and the next begins with its result. | `Positions` |
| Nothing else would run, and the task would really be suspended. | `WorkflowLoop` |
| The end of the turn has nothing to check or to wind down. | `Execution` |
| The result can be read. | `Shortcut` |

Anything else goes the long way, which also explains what is wrong.
"""

import contextvars
from collections import deque
from collections.abc import Iterable
from types import FrameType
from typing import Any

from torpor.interpreter.hooks import unwatched
from torpor.interpreter.watchdog import watchdog
from torpor.model import journal as j
from torpor.replay.loop import WorkflowLoop
from torpor.replay.positions import Positions
from torpor.replay.turns import RecordedTurn
from torpor.workflow.calls import NOT_RECALLED, Call


class Shortcut:
    """Some turns that are being replayed. The journal's last turn is never among them."""

    def __init__(
        self, turns: Iterable[RecordedTurn], loop: WorkflowLoop, positions: Positions
    ) -> None:
        self.turns = deque(turns)
        """Those that have not begun."""
        self._loop = loop
        self._positions = positions
        # As on the long way, a registered `decode` must not see the body's context variables.
        self._in_host_context = contextvars.copy_context().run

    def result_of(self, step: Call, waiter: FrameType) -> Any:
        """The result with which the next turn begins, or else `NOT_RECALLED`.

        Args:
            step: The call that is being awaited.
            waiter: The frame that awaits it.
        """
        outcome = self.turns[0].turn
        if type(outcome) is not j.Settled or outcome.how != "ok":
            return NOT_RECALLED
        if not self._positions.is_only_step(step, outcome.position):
            return NOT_RECALLED
        if not self._loop.would_go_idle(waiter):
            return NOT_RECALLED
        read = step.work.read
        try:
            return self._in_host_context(unwatched, read, outcome.value)
        except Exception:
            return NOT_RECALLED
        finally:
            watchdog.start_over()  # Neither the last turn nor the read counts against the next.
