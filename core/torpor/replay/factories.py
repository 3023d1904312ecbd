"""Finding a `default_factory` that read the clock or drew a value while an object was built.

The hooks see no call that C code makes to C code. Pydantic calls its factories so, and so does a
`functools.partial`. Here the class's fields are read instead: a factory was called if its field was
given no value.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torpor.replay import forbidden
from torpor.replay.forbidden import Misuse

DATACLASS_INIT = "__create_fn__.<locals>.__init__"
_PYDANTIC_DATACLASS_INIT = "complete_dataclass.<locals>.__init__"
DATACLASS_BUILDERS = frozenset({DATACLASS_INIT, _PYDANTIC_DATACLASS_INIT})
MODEL_BUILDERS = frozenset({
    "BaseModel.__init__", "RootModel.__init__", "BaseModel.model_construct",
    "BaseModel.model_validate", "BaseModel.model_validate_json", "BaseModel.model_validate_strings",
    "TypeAdapter.validate_python", "TypeAdapter.validate_json", "TypeAdapter.validate_strings",
})  # fmt: skip

_FUNCTIONS = {
    "uuid": {"uuid1", "uuid4", "uuid6", "uuid7"},
    "secrets": {"token_bytes", "token_hex", "token_urlsafe", "randbelow"},
}


class FactoryUse(NamedTuple):
    """A field whose default was made in a way that a replay could not repeat."""

    cls: type
    field: str
    misuse: Misuse


def in_dataclass(frame: FrameType) -> Iterator[FactoryUse]:
    """The factories that the `__init__` of a dataclass is about to call."""
    arguments = frame.f_locals
    cls = type(arguments[frame.f_code.co_varnames[0]])
    if not (dataclasses.is_dataclass(cls) and _has_misused_factory(cls)):
        return
    fields = dataclasses.fields(cls)
    if frame.f_code.co_qualname == DATACLASS_INIT:
        # An argument that was left out has a marker of the dataclasses module as its value.
        given = {n for n, value in arguments.items() if type(value).__module__ != "dataclasses"}
    else:
        positional = [field.name for field in fields if field.init and not field.kw_only]
        given = {*positional[: len(arguments.get("args", ()))], *arguments.get("kwargs", ())}
    for field in fields:
        misuse = None if field.name in given else _misuse_of(field.default_factory)
        if misuse:
            yield FactoryUse(cls, field.name, misuse)


def in_models(frame: FrameType, returned: object) -> Iterator[FactoryUse]:
    """The factories that one of the `MODEL_BUILDERS` has called, at any depth."""
    code = frame.f_code
    arguments = frame.f_locals
    builder = arguments.get(code.co_varnames[0])
    is_init = code.co_name == "__init__"
    if not _has_misused_factory(type(builder) if is_init else builder):
        return
    # The input's own models were built earlier, perhaps by a step.
    inputs = [arguments.get(name) for name in ("data", "root", "obj", "object", "values")]
    seen: set[int] = set()
    list(_models_in(inputs, seen))
    for model in _models_in([builder if is_init else returned], seen):
        for name, field in type(model).model_fields.items():
            misuse = None if name in model.model_fields_set else _misuse_of(field.default_factory)
            if misuse:
                yield FactoryUse(type(model), name, misuse)


def _misuse_of(factory: Any) -> Misuse | None:
    while type(factory) is functools.partial:
        factory = factory.func
    if type(factory) is BuiltinFunctionType:
        found = forbidden.builtin_misuse(factory.__name__, factory.__self__, None)
        return found and found[0]
    if forbidden.is_shared_generator(getattr(factory, "__self__", None)):
        return forbidden.RANDOM
    module = getattr(factory, "__module__", "")
    if getattr(factory, "__name__", "") in _FUNCTIONS.get(module, ()):
        return forbidden.BY_ENTRANCE[module]
    return None


_misuses_factory: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def _has_misused_factory(builder: Any) -> bool:
    """Whether a class or a `TypeAdapter` has any such factory, also in a nested model."""
    if builder not in _misuses_factory and dataclasses.is_dataclass(builder):
        factories = (field.default_factory for field in dataclasses.fields(builder))
        _misuses_factory[builder] = any(map(_misuse_of, factories))
    elif builder not in _misuses_factory:
        name = "__pydantic_core_schema__" if isinstance(builder, type) else "core_schema"
        schema = getattr(builder, name, None)
        if not isinstance(schema, dict):
            return False  # It names a class that is not defined yet.
        parts = (part for part in _members([schema], set()) if isinstance(part, dict))
        _misuses_factory[builder] = any(_misuse_of(part.get("default_factory")) for part in parts)
    return _misuses_factory[builder]


def _models_in(values: Iterable[Any], seen: set[int]) -> Iterator[Any]:
    return filter(_is_model, _members(values, seen))


def _is_model(value: object) -> bool:
    """False also for a model whose validation has failed."""
    is_of_model_class = hasattr(type(value), "__pydantic_fields__")
    return is_of_model_class and hasattr(value, "__pydantic_fields_set__")


def _members(values: Iterable[Any], seen: set[int]) -> Iterator[Any]:
    """The containers and models among these values, and in them at any depth, that are not seen."""
    waiting = [*values]
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value
        elif _is_model(value):
            waiting += vars(value).values()
        else:
            continue
        seen.add(id(value))
        yield value
