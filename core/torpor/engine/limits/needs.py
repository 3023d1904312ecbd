"""`Needs`: the steps, the holds and the workflow of one run that need a place under a limit.

A step that has a limit is taken out of the ledger's ready steps, and put back when it may start.
So the runner needs no rule for limits.

A run may have thousands of needs, and its record has room for only some claims. The others wait
here, in a backlog for each limit and key, so that one that is busy does not hold up the rest.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence

from torpor.model.errors import BadInput, UnknownClass, Unserializable
from torpor.model.ledger import Ledger, OpenCall
from torpor.model.limits import WHOLE_RUN, Terms
from torpor.replay.execution import Execution
from torpor.workflow.calls import StepWork
from torpor.workflow.holds import Hold
from torpor.workflow.limits import terms_of

_MAX_CLAIMS = 400
_MORE_FOR_EACH_LEVEL = 100
"""What is inside a hold has room of its own, or the holds around it could use it all."""
_LEVEL_OF_STEPS = 6

_Group = tuple[Terms, ...]


class Need:
    """One step, hold or workflow, with all its limits in order of name."""

    def __init__(
        self,
        position: int,
        terms: Sequence[Terms],
        within: Sequence[Hold] = (),
        step: OpenCall | None = None,
        hold: Hold | None = None,
    ) -> None:
        self.position = position
        self.terms = tuple(terms)
        self.within = within
        self.step = step
        self.hold = hold
        self.is_suspect = False
        self.level = _LEVEL_OF_STEPS if step else min(len(within), _LEVEL_OF_STEPS - 1)

    @property
    def order(self) -> tuple[object, ...]:
        """In which a run takes its places again: by name, each hold and then those inside it."""
        holds = [*self.within, self.hold] if self.hold else []
        # A task can outlive a hold. If that counted, an inner hold could come before its outer one.
        holds = [hold for hold in holds if not hold.is_over]
        return tuple((hold.terms.name, hold.terms.key, hold.call.position) for hold in holds)


class Needs:
    """It lasts as long as the run's code stays in memory."""

    def __init__(self, ledger: Ledger, execution: Execution) -> None:
        self._ledger = ledger
        self._execution = execution
        self._whole_run: Need | None = None
        self._backlog: dict[int, OrderedDict[_Group, OrderedDict[int, Need]]] = {}
        """By level."""
        self._in_backlog: dict[int, Need] = {}

    @property
    def may_exist(self) -> bool:
        """False for a workflow that uses no limit, which then pays nothing more."""
        execution = self._execution
        has_limits = execution.definition.limits or execution.builder.has_limits
        return bool(has_limits or execution.holds.count)

    def whole_run(self) -> Need | None:
        """That of the workflow's own limits. It raises whatever a key's function raises."""
        definition = self._execution.definition
        if self._whole_run is None and definition.limits:
            try:
                args, kwargs = definition.inputs.arguments(self._ledger.input)
            except (BadInput, UnknownClass, Unserializable):
                return None  # The first turn will say what is wrong.
            terms = [terms_of(each, definition.fn, args, kwargs, 1) for each in definition.limits]
            self._whole_run = Need(WHOLE_RUN, terms)
        return self._whole_run

    def gather(
        self,
        claimed: Collection[int],
        released: Collection[int],
        on_error: Callable[[int, Exception], None],
    ) -> list[Need]:
        """Move new needs to the backlog. Gives the holds that the workflow is inside already.

        Args:
            claimed: The positions for which the run has claims.
            released: The steps that may start, and so stay in the ledger.
            on_error: Is told of a step whose key cannot be worked out.
        """
        entered = []
        holds = self._execution.holds
        for hold in holds.new:
            need = Need(hold.call.position, [hold.terms], hold.call.within, hold=hold)
            if need.position in self._ledger.open:
                self.put_back(need)
            else:
                entered.append(need)
        holds.new.clear()
        reach = self._execution.definition.app.max_parallel_steps
        self.gather_steps(claimed, released, on_error, reach)
        return entered

    def gather_steps(
        self,
        claimed: Collection[int],
        released: Collection[int],
        on_error: Callable[[int, Exception], None],
        reach: float = math.inf,
    ) -> None:
        """As `gather`, for steps only. It stops after `reach` steps that have no limit."""
        if self._execution.builder.has_limits:
            for call in self._limited_steps(claimed, released, reach):
                try:
                    self.put_back(self._of_step(call))
                except Exception as error:
                    on_error(call.position, error)
                finally:
                    self.withhold(call.position)

    def is_wanted(self, need: Need) -> bool:
        """Whether it is held, or could begin if it had its places."""
        if need.hold is not None:
            return not need.hold.is_over
        if need.step is None:
            return True
        ledger = self._ledger
        is_busy = need.position in ledger.in_flight or need.position in ledger.outcomes
        return need.position in ledger.open and need.step.retry_at is None and not is_busy

    def take(self, position: int) -> Need | None:
        """Take this one out of the backlog, if it is there and is still wanted."""
        need = self._in_backlog.pop(position, None)
        if need is None:
            return None
        groups = self._backlog[need.level]
        del groups[need.terms][position]
        if not groups[need.terms]:
            del groups[need.terms]
        return need if self.is_wanted(need) else None

    def take_more(
        self,
        asking: Collection[Need],
        claims: int,
        steps: int,
        allows: Callable[[Sequence[Hold]], bool],
    ) -> Iterator[Need]:
        """Take out those that may now be claimed.

        Args:
            asking: Those that have claims, and wait or run.
            claims: How many claims the run has.
            steps: How many more steps it could start, if their limits had room.
            allows: Whether what these holds enclose may start.
        """
        window = self._execution.definition.app.max_parallel_steps
        asked = Counter((need.level, need.terms) for need in asking)
        for level, groups in sorted(self._backlog.items(), reverse=True):
            most = _MAX_CLAIMS + level * _MORE_FOR_EACH_LEVEL
            if level == _LEVEL_OF_STEPS:
                most = min(most, claims + steps)
            chosen = []
            for terms, waiting in groups.items():
                if claims >= most:
                    break
                for need in waiting.values():
                    if claims >= most or asked[level, terms] >= window:
                        break
                    if not allows(need.within):
                        continue
                    chosen.append(need.position)
                    if self.is_wanted(need):
                        asked[level, terms] += 1
                        claims += len(terms)
            yield from filter(None, map(self.take, sorted(chosen)))

    def put_back(self, need: Need, is_first: bool = False) -> None:
        """Add it to the backlog."""
        self.take(need.position)
        groups = self._backlog.setdefault(need.level, OrderedDict())
        waiting = groups.setdefault(need.terms, OrderedDict())
        waiting[need.position] = need
        waiting.move_to_end(need.position, last=not is_first)
        self._in_backlog[need.position] = need

    def limit_of(self, position: int) -> str | None:
        """The name of the first limit of a call that is in the backlog."""
        need = self._in_backlog.get(position)
        return need.terms[0].name if need and self.is_wanted(need) else None

    def withhold(self, position: int) -> None:
        """Keep a step from the runner."""
        self._ledger.ready_steps.pop(position, None)
        self._ledger.suspects.pop(position, None)

    def release(self, need: Need) -> None:
        """Let the runner start a step, before any other."""
        assert need.step is not None
        ready = self._ledger.suspects if need.is_suspect else self._ledger.ready_steps
        ready[need.position] = need.step
        ready.move_to_end(need.position, last=False)

    def _limited_steps(
        self, claimed: Collection[int], released: Collection[int], reach: float
    ) -> list[OpenCall]:
        """Those that have claims, and those that the runner could reach."""
        ledger = self._ledger
        ready = ledger.ready_steps
        calls = {position: ready[position] for position in claimed if position in ready}
        calls |= {key: call for key, call in ledger.suspects.items() if key not in ledger.in_flight}
        for position, call in ready.items():
            if self._work(call).options.get("limit"):
                calls[position] = call
            else:
                reach -= 1
                if not reach:
                    break
        limited = [call for call in calls.values() if self._work(call).options.get("limit")]
        return [call for call in limited if call.position not in released]

    def _of_step(self, step: OpenCall) -> Need:
        work = self._work(step)
        args, kwargs = work.arguments.thaw()
        terms = [terms_of(limit, work.fn, args, kwargs) for limit in work.options["limit"]]
        need = Need(step.position, terms, self._execution.open[step.position].call.within, step)
        need.is_suspect = step.position in self._ledger.suspects
        return need

    def _work(self, step: OpenCall) -> StepWork:
        work: StepWork = self._execution.open[step.position].call.work
        return work
