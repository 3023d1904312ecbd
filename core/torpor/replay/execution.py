"""One workflow's code in motion: it takes one outcome at a time, and says what it asks for next."""

import asyncio
import contextvars
import sys
from collections.abc import Coroutine
from threading import get_ident
from typing import TYPE_CHECKING, Any, NoReturn

from torpor.model import journal as j
from torpor.model.errors import BadInput, NotDurable, UnknownClass
from torpor.model.failures import decode_error, describe_error
from torpor.model.names import PromiseAddress
from torpor.model.times import later
from torpor.model.values.scopes import local_classes
from torpor.replay.ending import FailureCauses, Restart, Restarting, raised_at
from torpor.replay.loop import Future, WorkflowLoop
from torpor.replay.matching import ReplayMismatch, located, mismatch
from torpor.replay.positions import Positions
from torpor.replay.seeded_random import SeededRandom
from torpor.replay.turns import RecordedTurn
from torpor.workflow.app import Definition
from torpor.workflow.building import CallBuilder
from torpor.workflow.calls import Call, Site, describe_call
from torpor.workflow.context import Context

if TYPE_CHECKING:
    from random import Random
    from uuid import UUID


class CallFuture(Future):
    """What the workflow awaits. A call that acts stays open, once cancelled, until it stops."""

    __slots__ = ("call", "execution")

    cancel_requested = False
    """It was cancelled, and will say so once it has an outcome."""
    shielded = False
    """It runs to its end, even if it is cancelled."""
    no_more_attempts = False
    """An attempt that is running may end, and no other starts."""

    def __init__(self, execution: "Execution", call: Call) -> None:
        Future.__init__(self, execution.loop)
        self.execution, self.call = execution, call

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        if self.execution.defers_cancel(self):
            self.cancel_requested = True
            return True
        return super().cancel(msg)

    def cancel_now(self) -> None:
        super().cancel()


class Execution:
    def __init__(
        self, definition: Definition, run_id: str, incarnation: str, seed: str, rules: int
    ) -> None:
        self.rules = rules
        """The format whose rules of replay the run follows."""
        self.definition, self.workflow = definition, definition.fn
        self.run_id = run_id
        self.builder = CallBuilder(definition, rules)
        self.loop = WorkflowLoop(int(incarnation[:12], 16), self._start_timer)  # type: ignore[abstract]
        self._seeded = SeededRandom(seed, self.loop.is_current)
        self.open: dict[int, CallFuture] = {}
        self.cancelling: list[int] = []
        """Open calls that the workflow wants stopped. The engine empties it."""
        self.promise_types: dict[int, Any] = {}
        self.ending: j.Ended | Restart | None = None
        """Set when the workflow's function has ended. Steps may still be open."""
        self.acting = 0
        """How many open calls act."""
        self._main: asyncio.Task[Any] | None = None
        self._turns = 0
        self._positions = Positions(run_id, incarnation, rules)
        self._issued: list[CallFuture] = []
        self._dropped: dict[int, j.Dropped] = {}
        self._report: j.Reported | None = None
        self._causes = FailureCauses()
        self._restart: tuple[Restart, asyncio.Task[Any] | None] | None = None
        self._unawaited_steps: set[asyncio.Task[Any]] = set()
        """The tasks of steps that nothing awaits, which the workflow's end leaves alone."""
        self._leftover: list[asyncio.Task[Any]] = []
        self._cancelled = self._interrupted = self._discarded = False

    # Driven by the engine, inside `loop.running()`.

    def take_turn(
        self,
        recorded: RecordedTurn,
        input: Any,
        live: bool = True,
        last: bool = True,
        accept: bool = False,
    ) -> list[j.Entry]:
        """Deliver one outcome, run until idle, and give the entries that the journal lacks.

        Only the last turn may add any.
        """
        turn = recorded.turn
        self._turns += 1
        self.loop.now = turn.at
        self.loop.quiet = not live
        self._positions.begin_turn(recorded, last, accept)
        if type(turn) is j.Settled:
            self._settle(turn)
        elif type(turn) is j.Began:
            self._begin(input)
        else:
            self._cancel()
        self.loop.run_until_idle()
        if self.loop.cleanups.held and not self.open and all(f.done() for f in self._issued):
            self.loop.cleanups.release()
            self.loop.run_until_idle()
        if self.ending is None:
            self._look_for_end()
        elif self._leftover:
            self._cancel_leftover()
        self._register()
        for entry in recorded.drops:
            if self._dropped.pop(entry.position, None) is None:
                raise mismatch(entry.position, "cancelled", "waits for", self._open(entry.position))
        return self._take_notes() if last else []

    @property
    def is_busy(self) -> bool:
        """Whether a call acts, or a task may be waiting in the middle of its clean-up."""
        return bool(self.acting or (self.open and self.loop.cleanups))

    def discard(self) -> None:
        """Unwind the workflow's tasks, with no durable effect."""
        if not self._discarded:
            self._discarded = self.loop.quiet = True
            self.loop.unwind()

    def _begin(self, input: Any) -> None:
        try:
            args, kwargs = self.definition.inputs.arguments(input)
        except (BadInput, UnknownClass) as error:
            raise ReplayMismatch(f"its input no longer fits the workflow. {error}") from None
        coroutine = self.definition.fn(Context(self), *args, **kwargs)
        self._main = self.loop.create_task(coroutine, context=contextvars.Context())

    def _settle(self, turn: j.Settled) -> None:
        future = self.open.pop(turn.position, None)
        if future is None:
            raise mismatch(turn.position, describe_call(turn.kind, turn.name), "cancels", "it")
        call = future.call
        self.acting -= call.kind in j.ACTING
        if future.cancel_requested:
            future.cancel_now()
        elif turn.how == "ok":
            try:
                future.set_result(call.read(turn.value) if call.read else None)
            except (BadInput, UnknownClass) as error:
                raise ReplayMismatch(
                    f"the recorded value of {located(call)} cannot be read. {error}"
                ) from None
        elif turn.how == "error":
            raised = decode_error(turn.value, lambda: local_classes(self.workflow))
            self._causes.raised.append((raised, turn.position))
            future.set_exception(raised)
        elif turn.how == "cancelled":
            raise mismatch(turn.position, "cancelled", "waits for", located(call))
        elif call.kind == "result":
            future.set_exception(TimeoutError("The promise was not settled in time."))
        else:
            future.set_result(None)

    def _cancel(self) -> None:
        assert self._main is not None
        self._cancelled = True
        self._unawaited_steps.clear()
        if self.ending is None:
            self._main.cancel()
            return
        # The function has ended, and the run is only finishing the steps that it left behind.
        if isinstance(self.ending, Restart):
            self.ending = j.Ended("cancelled")
        for future in [*self.open.values()]:
            future.shielded = future.cancel_requested = False
            future.cancel()

    def _look_for_end(self) -> None:
        main, loop = self._main, self.loop
        assert main is not None
        asker = self._restart and self._restart[1]
        if not (main.done() or self._interrupted) and (loop.fault or (asker and asker.done())):
            self._interrupted = True
            main.cancel()
            loop.run_until_idle()
        if not main.done():
            return
        ended = self._causes.ending(main, self.definition.name, self._turns, self._cancelled)
        if loop.fault:
            self.ending = self._causes.failure(loop.fault, self._turns)
        elif self._restart and ended.status != "cancelled" and self._restart_holds(main):
            self.ending = self._restart[0]
        else:
            self.ending = ended
        self._wind_down(ended.status == "cancelled")

    def _wind_down(self, cancelled: bool) -> None:
        """Cancel the tasks that are left. Their steps end first, unless the run was cancelled."""
        failed = isinstance(self.ending, j.Ended) and self.ending.status == "failed"
        earlier = [*self.open.values()]
        for future in () if cancelled else earlier if failed else (*earlier, *self._issued):
            future.shielded = (
                future.call.kind in ("step", "spawn", "send") and not future.cancel_requested
            )
        self._leftover = [task for task in self.loop.tasks if task not in self._unawaited_steps]
        self._cancel_leftover()
        for future in earlier if failed else ():
            if future.shielded and future.cancel_requested and future.call.kind == "step":
                future.no_more_attempts = True
                self.cancelling.append(future.call.position)

    def _cancel_leftover(self) -> None:
        """Each once. One that is cleaning up after an earlier cancel may finish that first."""
        tasks, cleanups = self._leftover, self.loop.cleanups
        self._leftover = [task for task in tasks if task in cleanups]
        for task in [task for task in tasks if task not in cleanups]:
            task.cancel()
        self.loop.run_until_idle()

    def _restart_holds(self, main: asyncio.Task[Any]) -> bool:
        """False if the workflow raised something else on its way out."""
        error = None if main.cancelled() else main.exception()
        if isinstance(error, BaseExceptionGroup):
            return error.split(Restarting)[1] is None
        return error is None or isinstance(error, Restarting)

    def _register(self) -> None:
        """Open this turn's calls, once each has its position."""
        futures, calls = [], []
        for future in self._issued:
            if not future.done():
                futures.append(future)
                calls.append(future.call)
        self._issued.clear()
        self._positions.assign(calls, self._instead)
        for future in futures:
            call = future.call
            self.open[call.position] = future
            self.acting += call.kind in j.ACTING
            if call.kind == "promise":
                self.promise_types[call.position] = call.work

    def _take_notes(self) -> list[j.Entry]:
        notes = self._positions.take_notes()
        if self._dropped:
            notes += self._dropped.values()
            self._dropped.clear()
        if self._report is not None:
            notes.append(self._report)
            self._report = None
        return notes

    def _instead(self) -> tuple[str, str]:
        if isinstance(self.ending, j.Ended) and self.ending.status == "failed":
            line = raised_at(self._main, self.workflow)
            return "raises", f"{describe_error(self.ending.value)}{line}"
        return ("ends", "before it") if self.ending else ("does not", "make it here")

    def _open(self, position: int) -> str:
        return located(self.open[position].call) if position in self.open else "it"

    def _start_timer(self, when: float, name: str, site: Site) -> Future:
        return self.issue(Call("sleep", name, site, until=later(max(when, 0), 0)))

    def defers_cancel(self, future: CallFuture) -> bool:
        """Take note that the workflow cancels a call. True if it must wait for the call to stop."""
        call = future.call
        if self._discarded:
            return False
        if future.shielded or future.cancel_requested:
            return True
        if not call.position:
            return False  # Made in this very turn: it is withdrawn, and leaves no trace.
        if call.kind in j.ACTING:
            self.cancelling.append(call.position)
            return True
        del self.open[call.position]
        self._dropped[call.position] = j.Dropped(call.position, call.kind, call.name)
        return False

    # Called by `Context`.

    @property
    def silent(self) -> bool:
        return self.loop.quiet

    def is_current(self) -> bool:
        return self.loop.thread == get_ident()

    def issue(self, call: Call) -> CallFuture:
        if not self.is_current():
            raise NotDurable(f"{located(call)} was awaited outside its workflow's own body.")
        if call.kind in j.ACTING and (handled := sys.exception()) is not None:
            self._causes.acted_on.append(handled)
        if self.loop.cleanups.tasks:
            self.loop.cleanups.note_work()
        future = CallFuture(self, call)
        self._issued.append(future)
        return future

    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        task = self.loop.create_task(coroutine)
        self._unawaited_steps.add(task)
        task.add_done_callback(self._unawaited_steps.discard)

    def now(self) -> float:
        return self.loop.now

    def random(self) -> "Random":
        return self._seeded.random

    def uuid(self) -> "UUID":
        return self._seeded.uuid()

    def promise_id(self, position: int, typed: bool) -> str:
        return self._seeded.promise_id(PromiseAddress(self.run_id, position, typed))

    def patched(self, name: str) -> bool:
        issued = (future.call for future in self._issued if not future.done())
        return self._positions.patched(name, issued, self._dropped)

    def report(self, data: Any) -> None:
        if not self.silent:
            self._report = j.Reported(data)

    def restart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        input = self.definition.inputs.accept(args, kwargs)
        self._restart = self._restart or (Restart(input), asyncio.current_task())
        raise Restarting
