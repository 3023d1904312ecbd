"""One form for all the ways to write the same arguments.

Arguments at their defaults are left out. The others go by position for as long as there is no gap,
and by name after it. So a call that passes only what it must, by position, has this form already.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Parameters(NamedTuple):
    positional: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = {}

    def without_first(self) -> "Parameters":
        """Those that are left once a method has its object, or a workflow its context."""
        return Parameters(self.positional[1:], self.defaults)

    def names(self, count: int) -> list[str]:
        """What to call the first `count` positional arguments in a message."""
        declared = self.positional[:count]
        return [*declared, *(f"argument {n + 1}" for n in range(len(declared), count))]


def parameters_of(fn: Callable[..., Any]) -> Parameters:
    """Empty for a callable that has no signature, whose arguments then count as spelled."""
    if type(fn) is MethodType:
        return parameters_of(fn.__func__).without_first()
    is_lasting = type(fn) in (FunctionType, type) and "<" not in fn.__qualname__
    return _read_once(fn) if is_lasting else _read(fn)


def _read(fn: Callable[..., Any]) -> Parameters:
    try:
        declared = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return Parameters()
    return Parameters(
        tuple(p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD),
        {p.name: p.default for p in declared if p.default is not p.empty},
    )


_read_once = functools.lru_cache(maxsize=1024)(_read)


def bind(
    parameters: Parameters,
    args: list[T],
    kwargs: dict[str, T],
    is_default: Callable[[T, Any], bool],
) -> tuple[list[T], dict[str, T]]:
    """The arguments in their one form. Those that do not fit the signature stay as they are."""
    names = parameters.positional
    defaults = parameters.defaults
    named = dict(kwargs)
    positional = list(args)
    if len(args) <= len(names) and kwargs.keys().isdisjoint(names[: len(args)]):
        named.update(zip(names, args, strict=False))
        positional = []
    for name in named.keys() & defaults.keys():
        if is_default(named[name], defaults[name]):
            del named[name]
    for name in names[len(positional) :]:
        if name not in named:
            break
        positional.append(named.pop(name))
    return positional, dict(sorted(named.items()))
