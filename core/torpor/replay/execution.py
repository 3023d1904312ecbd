"""One workflow's code in motion: it takes one outcome at a time, and says what it asks for next.

A turn has four parts, which `take_turn` goes through:

1. Deliver the outcome: begin the function, settle one call's future, or cancel the run.
2. Run the loop until it is idle. Each call that the code awaits comes to `issue`. The
   `Guard` watches the code meanwhile.
3. If the function has ended, wind down what it left behind (`MainTask`).
4. Give the turn's calls their positions (`Positions`), which opens them.

A live turn and a replayed one are the same code. In a replay the journal has recorded the turn's
calls, and the code must make them again. In a live turn it has none, so all are new. One replayed
turn may run straight on into the next: see `Shortcut`.

A call is *issued* from when it is awaited to the end of that turn, and then *open* until its
outcome begins a later one. A cancel withdraws an issued call without trace, and drops an open one
that only waits. One that acts stays open until the engine has stopped it.
"""

import sys
from collections.abc import Coroutine, Sequence
from contextlib import AbstractContextManager, nullcontext
from threading import get_ident
from typing import TYPE_CHECKING, Any, NoReturn

from torpor.interpreter.bytecode import Site, frame_at
from torpor.model import journal as j
from torpor.model.errors import BadInput, NotDurable, UnknownClass
from torpor.model.failures import decode_error
from torpor.model.forks import Forebear
from torpor.model.names import PromiseAddress
from torpor.model.times import later
from torpor.model.values import encode
from torpor.model.values.scopes import local_classes
from torpor.replay.call_future import CallFuture
from torpor.replay.draws import Draws
from torpor.replay.emitted import BodyItems
from torpor.replay.ending import Restart
from torpor.replay.guard import Guard, GuardOptions
from torpor.replay.heritage import Heritage
from torpor.replay.loop import Future, WorkflowLoop
from torpor.replay.main_task import MainTask
from torpor.replay.matching import ReplayMismatch, located, mismatch
from torpor.replay.notes import TurnNotes
from torpor.replay.own_code import OwnCode
from torpor.replay.patches import Builds
from torpor.replay.positions import Positions
from torpor.replay.seeded_random import SeededRandom
from torpor.replay.shortcut import Shortcut
from torpor.replay.turns import RecordedTurn
from torpor.workflow.app import Definition
from torpor.workflow.building import CallBuilder
from torpor.workflow.calls import NOT_RECALLED, Call, describe_call
from torpor.workflow.context import Context
from torpor.workflow.holds import Holds

if TYPE_CHECKING:
    from random import Random
    from uuid import UUID


class Execution:
    """One run's code, from its first turn until it ends or is discarded.

    Args:
        definition: The workflow.
        run_id: The run's id.
        incarnation: What sets this start of the run apart from any other under that id.
        seed: The secret from which its random values and its promises' ids come.
        rules: The format whose rules of replay the run follows.
        guard_options: How its body is guarded. Under the rules of format 1 it is not.
        builds: Which build this code is, and which came before it.
        forebears: For a fork, the runs that made its first calls.
    """

    def __init__(
        self,
        definition: Definition,
        run_id: str,
        incarnation: str,
        seed: str,
        rules: int,
        guard_options: GuardOptions,
        builds: Builds,
        forebears: Sequence[Forebear] = (),
    ) -> None:
        self.rules = rules
        self.definition = definition
        self.workflow = definition.fn
        self.run_id = run_id
        self.positions = Positions(run_id, incarnation, rules, builds)
        self.builder = CallBuilder(definition, rules, self.positions.has_finished)
        self.holds = Holds(definition.app.limits)
        self.emitted = BodyItems()
        self._heritage = Heritage(run_id, seed, forebears)
        # The salt orders sets of tasks, which a fork must do as the run that it came from did.
        salt = int((forebears[0].incarnation if forebears else incarnation)[:12], 16)
        self.loop = WorkflowLoop(salt, self._start_timer, rules)  # type: ignore[abstract]
        self.open: dict[int, CallFuture] = {}
        """By position."""
        self.acting = 0
        """How many open calls act."""
        self.cancelling: list[int] = []
        """Open calls that the workflow wants stopped. The engine empties it."""
        self.promise_types: dict[int, Any] = {}
        self._issued: list[CallFuture] = []
        self._notes = TurnNotes()
        self._main = MainTask(definition, self.loop, self.open, self._issued, self.cancelling)
        own_code = OwnCode(definition.fn)
        self._guard = Guard(self.loop, own_code, guard_options) if rules >= 2 else None
        self._draws = Draws(own_code)
        self._seeded = SeededRandom(
            self._heritage.current.seed, self.loop.is_current, self._draws if rules >= 2 else None
        )
        self._cancelling_before = 0
        """How many of `cancelling` are from earlier turns."""
        self._turns = 0
        self._shortcut: Shortcut | None = None
        self._discarded = False

    # Driven by the engine.

    def take_turn(
        self,
        recorded: RecordedTurn,
        input: Any,
        live: bool = True,
        last: bool = True,
        accept: bool = False,
    ) -> list[j.Entry]:
        """Deliver one outcome, and run until idle. Call it inside `with execution.loop`.

        Args:
            recorded: The outcome, and what the journal says that the code did with it.
            input: The run's input, which only the first turn reads.
            live: Whether this is the first time that the turn is taken.
            last: Whether the journal has no later turn. Only then may the code do something new.
            accept: Whether a call with other arguments may take the place of a recorded one.

        Returns:
            The entries that the journal lacks.

        Raises:
            ReplayMismatch: The run cannot go on under this code. Discard the execution.
        """
        turn = recorded.turn
        self.loop.quiet = not live
        self.positions.is_last_turn = last
        self.positions.accepts = accept
        self._begin_turn(recorded)
        if last and not live and not recorded.has_emitted:
            self.emitted.gather_this_turn()
        if type(turn) is j.Settled:
            self._settle(turn)
        elif type(turn) is j.Began:
            self._begin(input)
        else:
            self._main.cancel()
        edits = self.builder.edits
        if edits.watched:
            edits.begin_turn()
        if self._guard is None:
            self._run_code()
        else:
            self._guard.take_turn(self._run_code, self._turns, must_watch=last or recorded.refused)
        recorded = self.positions.recorded  # The code may have gone on to a later turn.
        if edits.watched:
            edits.end_turn()
        if self._draws.is_used or recorded.draws:
            self._draws.end_turn(live, last)
        self._open_issued()
        for drop in recorded.drops:
            self._check_dropped(drop.position)
        self.emitted.turns_ended = self._turns
        return self._take_notes(recorded) if last else []

    def replay_turns(self, turns: Sequence[RecordedTurn], input: Any, accept: bool) -> None:
        """As `take_turn` for each of these. The journal must have a later one."""
        shortcut = self._shortcut = Shortcut(turns, self.loop, self.positions)
        try:
            while shortcut.turns:
                turn = shortcut.turns.popleft()
                self.take_turn(turn, input, live=False, last=False, accept=accept)
        finally:
            self._shortcut = None

    @property
    def ending(self) -> j.Ended | Restart | None:
        """How the workflow's function has ended, if it has. Steps may still be open."""
        return self._main.ending

    @property
    def is_busy(self) -> bool:
        """Whether a call acts, or a task may be waiting in the middle of its clean-up."""
        return bool(self.acting or (self.open and self.loop.cleanups))

    def discard(self) -> None:
        """Unwind the workflow's tasks, with no durable effect."""
        if not self._discarded:
            self._discarded = True
            self.loop.quiet = True
            self.loop.unwind(self._guard.unwind if self._guard else None)
            # With no cycle left, the workflow's variables go now. They may be large, and the
            # garbage collector may not come for many minutes.
            self.open.clear()
            self._issued.clear()
            self._main.forget()

    # The parts of a turn.

    def _begin_turn(self, recorded: RecordedTurn) -> None:
        self._turns += 1
        self.emitted.turns_begun = self._turns
        self._notes.answers.clear()
        self._cancelling_before = len(self.cancelling)
        self.loop.now = recorded.turn.at
        self.positions.begin_turn(recorded)
        self._draws.expected = recorded.draws

    def _begin(self, input: Any) -> None:
        try:
            args, kwargs = self.definition.inputs.arguments(input)
        except (BadInput, UnknownClass) as error:
            raise ReplayMismatch(f"its input no longer fits the workflow. {error}") from None
        self.loop.context = Context(self)
        self._main.start(self.definition.fn(self.loop.context, *args, **kwargs))

    def _settle(self, turn: j.Settled) -> None:
        future = self.open.pop(turn.position, None)
        if future is None:
            raise mismatch(turn.position, describe_call(turn.kind, turn.name), "cancels", "it")
        call = future.call
        self.acting -= call.kind in j.ACTING
        if future.cancel_requested:
            future.cancel_now(with_message=self.rules >= 2)
        elif turn.how == "ok":
            try:
                future.set_result(call.read(turn.value) if call.read else None)
            except (BadInput, UnknownClass) as error:
                raise ReplayMismatch(
                    f"the recorded value of {located(call)} cannot be read. {error}"
                ) from None
        elif turn.how == "error":
            raised = decode_error(turn.value, lambda: local_classes(self.workflow))
            self._main.causes.raised.append((raised, turn.position))
            future.set_exception(raised)
        elif turn.how == "cancelled":
            raise mismatch(turn.position, "cancelled", "waits for", located(call))
        elif call.kind == "result":
            future.set_exception(TimeoutError("The promise was not settled in time."))
        else:
            future.set_result(None)

    def _run_code(self) -> None:
        loop = self.loop
        loop.run_until_idle()
        # With no call to end them, the branches of a cancelled `gather` wait for its caller.
        if loop.cleanups.held and not self.open and all(f.done() for f in self._issued):
            loop.cleanups.release()
            loop.run_until_idle()
        self._main.look_for_end(self._turns)

    def _open_issued(self) -> None:
        futures = []
        calls = []
        for future in self._issued:
            if not future.done():
                futures.append(future)
                calls.append(future.call)
        self._issued.clear()
        self.positions.assign(calls, self._main.instead)
        if self._heritage.is_borrowed and self._heritage.move_on(calls):
            self._seeded.reseed(self._heritage.current.seed)
        for future in futures:
            call = future.call
            self.open[call.position] = future
            self.acting += call.kind in j.ACTING
            if call.kind == "promise":
                self.promise_types[call.position] = call.work

    def _check_dropped(self, position: int) -> None:
        """The journal says that this turn cancelled that call, so the code must have too."""
        if self._notes.dropped.pop(position, None) is None:
            waited_for = located(self.open[position].call) if position in self.open else "it"
            raise mismatch(position, "cancelled", "waits for", waited_for)

    def _take_notes(self, recorded: RecordedTurn) -> list[j.Entry]:
        notes = self.positions.take_notes()
        if self._draws.unrecorded:
            notes.append(j.Drawn(self._draws.take_unrecorded()))
        if self._guard and self._guard.refused and not recorded.refused:
            notes.append(j.Refused(self._guard.refused))
        if self.emitted.has_any_of_this_turn and not recorded.has_emitted:
            notes.append(j.BodyEmitted())
        if self.cancelling and self._cancels_child() and not recorded.has_cancelled_child:
            notes.append(j.ChildCancelled())
        return notes + self._notes.take(recorded)

    def _cancels_child(self) -> bool:
        """In this turn. A run of format 1 must not be taken out of that format to note it."""
        positions = self.cancelling[self._cancelling_before :]
        return self.rules >= 2 and any(self.open[at].call.kind == "call" for at in positions)

    # Called by the loop and its futures.

    def _start_timer(self, when: float, name: str, site: Site) -> Future:
        return self.issue(Call("sleep", name, site, until=later(max(when, 0), 0)))

    def _defers_cancel(self, future: CallFuture) -> bool:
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
        self._notes.dropped[call.position] = j.Dropped(call.position, call.kind, call.name)
        return False

    # Called by `Context`, through the `Runtime` protocol.

    @property
    def silent(self) -> bool:
        return self.loop.quiet

    @property
    def visible_run_id(self) -> str:
        return self._heritage.current.run_id

    def is_current(self) -> bool:
        return self.loop.thread == get_ident()

    def recall(self, call: Call) -> Any:
        shortcut = self._shortcut
        if shortcut is None or not shortcut.turns or self.loop.thread != get_ident():
            return NOT_RECALLED
        must_check_end = self._issued or self.builder.edits.watched or self._draws.in_this_turn
        if must_check_end or self._heritage.is_borrowed or not self._main.goes_on:
            return NOT_RECALLED
        if sys.exception() is not None:  # `issue` takes note of it.
            return NOT_RECALLED
        if self._guard and not self._guard.may_go_on_to(self._turns + 1, shortcut.turns[0].refused):
            return NOT_RECALLED
        result = shortcut.result_of(call, waiter=frame_at(2))
        if result is not NOT_RECALLED:
            self.positions.pass_over(call)
            self._begin_turn(shortcut.turns.popleft())
            self.loop.skip_wait()
        return result

    def issue(self, call: Call) -> CallFuture:
        if self.loop.thread != get_ident():
            raise NotDurable(f"{located(call)} was awaited outside its workflow's own body.")
        handled = sys.exception()
        if handled is not None and call.kind in j.ACTING:
            self._main.causes.acted_on.append(handled)
        if self.loop.cleanups.tasks:
            self.loop.cleanups.note_work()
        if self.holds.count:
            self.holds.note(call)
        future = CallFuture(self.loop, call, self._defers_cancel)
        if isinstance(handled, Exception) and not isinstance(handled, TimeoutError):
            future.handling = type(handled).__name__
        self._issued.append(future)
        return future

    def keep_track(
        self, coroutine: Coroutine[Any, Any, Any], method: str, site: Site
    ) -> Coroutine[Any, Any, Any]:
        return self.loop.pending_calls.add(coroutine, method, site)

    def unchecked(self) -> AbstractContextManager[None]:
        return self._guard.unchecked() if self._guard else nullcontext()

    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._main.start_unawaited_step(coroutine)

    def now(self) -> float:
        return self.loop.now

    def random(self) -> "Random":
        return self._seeded.random

    def uuid(self) -> "UUID":
        return self._seeded.uuid()

    def promise_id(self, position: int, typed: bool) -> str:
        owner = self._heritage.owner_of(position)
        return PromiseAddress(owner.run_id, position, typed).sign(owner.seed)

    def patched(self, name: str) -> bool:
        issued = (future.call for future in self._issued if not future.done())
        return self.positions.patched(name, issued, self._notes.dropped)

    def emit(self, value: Any) -> None:
        self.emitted.add(encode(value, "The value given to ctx.emit()"), self.silent)

    def report(self, data: Any) -> None:
        # A turn that stalled is recorded without its report, so a replay may be its first.
        if self.positions.is_last_turn and not self.positions.recorded.has_reported:
            self._notes.report = j.Reported(data)

    def reply(self, answer: j.Answered) -> None:
        self._notes.answers.setdefault(answer.question, answer)

    def restart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        self._main.restart(self.definition.inputs.accept(args, kwargs))
