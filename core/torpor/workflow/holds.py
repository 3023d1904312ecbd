"""`ctx.hold`: a block of a workflow that has a place in a limit.

Entering the block is a call, whose outcome is the grant. Leaving it is not recorded, since a replay
leaves it at the same point. So the engine learns which places a run needs by looking at its holds.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from torpor.interpreter.bytecode import Site
from torpor.model.errors import BadInput
from torpor.model.limits import Terms, digest_key
from torpor.workflow.calls import Call
from torpor.workflow.limits import KnownLimits, Limit, key_text

_enclosing: ContextVar[tuple["Hold", ...]] = ContextVar("torpor_holds", default=())


class Hold:
    """One entry into a block."""

    def __init__(self, terms: Terms, site: Site) -> None:
        self.terms = terms
        self.call = Call("hold", terms.name, site, digest_key(terms.key))
        self.new_children: list[Call] = []
        """The `ctx.call`s made inside it, until the engine has noted them."""
        self.is_over = False


class Holds:
    """The holds of one execution, whose `issue` takes their calls."""

    def __init__(self, known: KnownLimits) -> None:
        self._known = known
        self.count = 0
        """How many are waiting or held."""
        self.new: dict[Hold, None] = {}
        """Those of them that the engine has not seen yet."""

    def block(
        self, issue: Callable[[Call], Awaitable[Any]], site: Site, limit: Limit, key: Any
    ) -> "Block":
        """What `ctx.hold` gives. Raises `TypeError`, `BadInput` or `Unserializable`."""
        if not isinstance(limit, Limit):
            raise TypeError(
                f"ctx.hold() takes a Limit, and got {limit!r}.\n"
                '    right: async with ctx.hold(torpor.Limit("name", concurrent=1), key=account):'
            )
        if key is None and limit.key is not None:
            raise BadInput(
                f"Limit {limit.name} has a key, and a hold has no arguments to take it from.\n"
                "    right: async with ctx.hold(limit, key=the_value):"
            )
        self._known.add([limit])
        text = "" if key is None else key_text(limit, key)
        return Block(self, issue, Terms(limit.name, text, limit.numbers), site)

    def note(self, call: Call) -> None:
        """Note which holds enclose a call that the current task makes."""
        call.within = _open_holds()
        if call.kind == "call":
            for hold in call.within:
                hold.new_children.append(call)

    def add(self, hold: Hold) -> None:
        """Note a hold that has begun to wait."""
        self.count += 1
        self.new[hold] = None

    def end(self, hold: Hold) -> None:
        """Note that a hold has left its block, or has given up waiting."""
        self.count -= 1
        self.new.pop(hold, None)
        hold.is_over = True


class Block:
    """The context manager. Like a lock, it can be entered many times, and by many tasks."""

    def __init__(
        self, holds: Holds, issue: Callable[[Call], Awaitable[Any]], terms: Terms, site: Site
    ) -> None:
        self._holds = holds
        self._issue = issue
        self._terms = terms
        self._site = site
        self._entered: list[Hold] = []

    async def __aenter__(self) -> None:
        hold = Hold(self._terms, self._site)
        self._holds.add(hold)
        try:
            await self._issue(hold.call)
        except BaseException:
            self._holds.end(hold)
            raise
        self._entered.append(hold)
        _enclosing.set((*_open_holds(), hold))

    async def __aexit__(self, *raised: object) -> None:
        in_this_task = [hold for hold in _enclosing.get() if hold in self._entered]
        hold = (in_this_task or self._entered)[-1]
        self._entered.remove(hold)
        self._holds.end(hold)

    def _refuse(self, *unused: object) -> NoReturn:
        raise TypeError(
            "ctx.hold() is entered with `async with`.\n"
            "    wrong: with ctx.hold(...), or await ctx.hold(...)\n"
            "    right: async with ctx.hold(...):"
        )

    if not TYPE_CHECKING:  # So that a type checker still finds the mistake.
        __enter__ = __exit__ = __await__ = _refuse


def _open_holds() -> tuple[Hold, ...]:
    return tuple(hold for hold in _enclosing.get() if not hold.is_over)
