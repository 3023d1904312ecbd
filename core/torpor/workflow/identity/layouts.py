"""The short way to describe a call of a module-level function, which most steps are.

How arguments bind depends on how the call is written, and on their values only where one equals
its default. So it is worked out once. The result is just what `describing` gives.
"""

import functools
from collections.abc import Mapping, Sequence
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

from torpor.model.digest import Frozen, text_of_atom
from torpor.model.values.encoding import MAX_BYTES
from torpor.workflow.identity import text
from torpor.workflow.identity.functions import name_mark
from torpor.workflow.identity.snapshots import Snapshots
from torpor.workflow.identity.spelling import bind, parameters_of


class Layout:
    """Calls of one function with `count` arguments by position, and then these by name."""

    def __init__(self, fn: Any, count: int, names: tuple[str, ...], revision: int) -> None:
        self._hints = [text.Hint(text.CODE, name_mark(fn))]
        self._ending = text.write_ending({}, self._hints, revision)
        parameters = parameters_of(fn)
        # Each argument's number stands in for its value.
        positional = list(range(count))
        named = {name: number for number, name in enumerate(names, count)}
        self._defaults: list[tuple[int, Any]] = []
        """The number of each argument that has a default, and that default."""
        bound, bound_named = bind(parameters, positional, named, self._note_default)
        self._spelled = _template(positional, named)
        self._bound = _template(bound, bound_named)
        self._order = [*bound, *bound_named.values()]
        self._names = [*parameters.names(len(bound)), *bound_named].copy

    def describe(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], snapshots: Snapshots
    ) -> tuple[text.Identity, Frozen] | None:
        """None if an argument cannot be stored, or is at its default."""
        kept = (*args, *kwargs.values()) if kwargs else args
        texts: list[Any] = []
        for value in kept:
            texts.append(text_of_atom(value))
        # A text that is too long to store is no atom for `take`.
        if not all(texts) or sum(map(len, texts)) > MAX_BYTES:
            kept = list(kept)
            for number, value in enumerate(kept):
                texts[number], kept[number], opaque = snapshots.take(value)
                if opaque:
                    return None
        for number, default in self._defaults:
            if texts[number] == (text_of_atom(default) or snapshots.take(default).text):
                return None
        if kwargs:
            key = text.write_arguments(self._spelled.format(*texts), self._bound.format(*texts))
            texts = list(map(texts.__getitem__, self._order))
            frozen = Frozen(kept[: len(args)], dict(zip(kwargs, kept[len(args) :], strict=True)))
        else:
            key = text.mark(",".join(texts), text.ARGUMENTS_WIDTH)
            frozen = Frozen(kept, {})
        return text.Identity(key + self._ending, texts, self._names, {}, self._hints), frozen

    def _note_default(self, number: int, default: Any) -> bool:
        self._defaults.append((number, default))
        return False


layout_of = functools.lru_cache(maxsize=1024)(Layout)
"""A layout holds nothing of a run, so all the runs in a process share it."""


def _template(positional: list[int], named: dict[str, int]) -> str:
    """A format string for the arguments' text."""
    labelled = sorted((f"{_quote(name)}=", number) for name, number in named.items())
    parts = [("", number) for number in positional] + labelled
    return ",".join(f"{_escaped(label)}{{{number}}}" for label, number in parts)


def _escaped(label: str) -> str:
    return label.replace("{", "{{").replace("}", "}}")
