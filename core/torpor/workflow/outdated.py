"""Telling a value that is outdated from one that was wrong when it was sent.

A signal or a promise's value that does not fit the awaited type is rejected. But an instance of the
awaited class itself was right when it was sent, and it is the class that has changed since. That
stalls the run, as any stored value does, so that mending the class loses nothing.
"""

import typing
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any

from torpor.model.errors import BadInput, UnknownClass
from torpor.model.values import Json, decode
from torpor.model.values.classes import Finder
from torpor.model.values.hints import Hint, field_annotations
from torpor.workflow.inputs import fit


def change_of_awaited_class(data: Json, as_type: Any) -> UnknownClass | None:
    """For a value that does not fit `as_type`: the change of a class that is to blame, if any."""
    finder = Finder(lambda: as_type, exact=True)
    for instance in _awaited_instances(data, as_type, finder):
        if change := _change(instance, lambda: as_type):
            return change
    return None


def change_of_own_class(data: Json, hint: Hint) -> UnknownClass | None:
    """For a value that nothing awaits yet: the change that would stall a wait for its own class."""
    cls = _class_of(data, Finder(hint, exact=True))
    if cls is None:
        changes = (change_of_own_class(item, hint) for item in _items(data))
        return next(filter(None, changes), None)
    try:
        fit(data, cls)
    except BadInput:
        return _change(data, hint)
    return None


def _change(instance: Json, hint: Hint) -> UnknownClass | None:
    try:
        decode(instance, hint)
    except UnknownClass as change:
        return change
    except BadInput:
        pass  # It is malformed, so it never was an instance.
    return None


def _awaited_instances(data: Json, annotation: Any, finder: Finder) -> Iterator[Json]:
    """The instances in `data` that stand where the annotation asks for their class."""
    if type(data) not in (dict, list):
        return
    cls = _class_of(data, finder)
    for option in _alternatives(annotation):
        origin = typing.get_origin(option) or option
        if cls is not None:
            if origin in cls.__mro__:
                yield data
        elif typing.is_typeddict(origin) and type(data) is dict:
            for name, field in field_annotations(origin).items():
                yield from _awaited_instances(data.get(name), field, finder)
        else:
            for argument in typing.get_args(option):
                for item in _items(data):
                    yield from _awaited_instances(item, argument, finder)


def _alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, with their type arguments."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        return [option for argument in arguments for option in _alternatives(argument)]
    if origin in (Annotated, typing.Required, typing.NotRequired):
        return _alternatives(arguments[0])
    for wrapped in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if hasattr(annotation, wrapped):
            return _alternatives(getattr(annotation, wrapped))
    return [annotation]


def _class_of(data: Json, finder: Finder) -> type | None:
    """Today's class of an encoded record or member of an enum, if this process has it."""
    if type(data) is dict and "$" in data and type(data.get("c")) is str:
        return finder.find(data["c"], data.get("g"))
    return None


def _items(data: Json) -> list[Json]:
    """What an encoded list, tuple, set or dict holds. Any other value holds nothing."""
    if type(data) is not dict:
        return data if type(data) is list else []
    if "$" not in data:
        return [*data.values()]
    if data["$"] == "dict":
        return [part for pair in data["v"] for part in pair]
    return [*data["v"]] if data["$"] in ("tuple", "set", "frozenset") else []
