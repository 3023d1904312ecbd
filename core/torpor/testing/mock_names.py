"""Telling a misspelled name in `sim.mock` from that of a step which has not run yet.

Steps are not registered, so there is no list to look a name up in. But a name that the workflows'
code uses, or that their modules define, is no misspelling.
"""

import difflib
import inspect
import warnings
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from torpor.workflow.app import App

_CLOSE = 0.8


class MockNames:
    """The names of the mocks that have replaced nothing so far. `apps` are the Simulator's."""

    def __init__(self, apps: Mapping[str, App]) -> None:
        self._apps = apps
        self.unused: set[str] = set()

    def check_real(self, name: str, fn: object = None) -> None:
        """Call it before a real step or child runs. Raises `AssertionError` if a mock meant it."""
        for given in sorted(self.unused):
            if not difflib.get_close_matches(given.lower(), [name.lower()], 1, _CLOSE):
                continue
            known = {*self._known(), *_globals_of(fn)}
            # A name that the code computes, such as "page-1", is close to many right ones.
            if name in known and given not in known:
                raise AssertionError(
                    f"sim.mock({given!r}) names nothing in the workflows' code, so the real {name} "
                    "was about to run. If it should, give the mock its function, and not a name.\n"
                    f"    right: sim.mock({name!r}, ...)"
                )

    def warn_of_unknown(self) -> None:
        """Warn of each name that has replaced nothing, and that the code does not have."""
        unknown = self.unused.difference(self._known()) if self.unused else ()
        self.unused.clear()
        for given in sorted(unknown):
            warnings.warn(f"sim.mock({given!r}) replaced nothing. Is it misspelled?", stacklevel=3)

    def _known(self) -> Iterator[str]:
        for app in self._apps.values():
            for name, versions in app.workflows.items():
                yield name
                for definition in versions.values():
                    yield from _globals_of(definition.fn)
                    yield from _names_in(getattr(inspect.unwrap(definition.fn), "__code__", None))


def _globals_of(fn: Any) -> list[str]:
    return [*getattr(inspect.unwrap(fn), "__globals__", ())]


def _names_in(item: object) -> Iterator[str]:
    """The variables, attributes and texts of a code object, and of those inside it."""
    if isinstance(item, str):
        yield item
    elif isinstance(item, tuple):
        for each in item:
            yield from _names_in(each)
    elif isinstance(item, CodeType):
        yield from _names_in((item.co_name, item.co_names, item.co_freevars, item.co_consts))
