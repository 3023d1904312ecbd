"""What a step's function is, apart from its name: its code, and what it closes over."""

import dataclasses
import functools
import sys
from collections.abc import Iterator
from enum import Enum
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from torpor.interpreter.bytecode import assigned_free_variables
from torpor.model.values.classes import is_model
from torpor.model.values.records import fields_of
from torpor.model.values.scalars import scalar_tag
from torpor.workflow import steps
from torpor.workflow.identity.text import mark


class Variable(NamedTuple):
    name: str
    value: Any
    cell: CellType | None
    """None for a parameter's default."""


class Scope(NamedTuple):
    """How a function that is written inside another gets its free variables."""

    own: frozenset[str]
    """Those that belong to the outer function, and so are new with each execution."""
    assigned: frozenset[str]
    """Those that some inner function assigns. A step may count in one, and a replay would not."""


def without_options(fn: Any) -> Any:
    """The function that `@step` was put on."""
    while type(fn) is FunctionType and fn.__globals__ is vars(steps) and "__wrapped__" in vars(fn):
        fn = vars(fn)["__wrapped__"]
    return fn


def is_global(fn: Any) -> bool:
    """Whether a module and a name say all about it: it carries nothing of its own."""
    cls = type(fn)
    if cls is BuiltinFunctionType:
        return fn.__self__ is None or type(fn.__self__) is ModuleType
    if cls is not FunctionType:
        return issubclass(cls, type)
    if "<" not in fn.__code__.co_qualname:
        return True
    # A decorator's wrapper, which has taken the place of a module's function.
    module = sys.modules.get(fn.__module__)
    return module is not None and without_options(vars(module).get(fn.__qualname__)) is fn


def name_mark(fn: Any) -> str:
    return _name_mark(fn.__module__, fn.__qualname__)


@functools.lru_cache(maxsize=1024)
def _name_mark(module: str, name: str) -> str:
    return mark(f"{module}:{name}", 3)


@functools.lru_cache(maxsize=1024)
def code_mark(code: CodeType) -> str:
    """The same wherever in a file the code is."""
    constants = [_constant_text(constant) for constant in code.co_consts]
    return mark(ascii((code.co_name, code.co_code, code.co_names, code.co_freevars, constants)), 6)


def _constant_text(constant: Any) -> str:
    if type(constant) is CodeType:
        return code_mark(constant)
    if type(constant) is frozenset:
        return ascii(sorted(map(_constant_text, constant)))
    return hex(constant) if type(constant) is int else ascii(constant)


def code_within(outer: CodeType) -> Iterator[CodeType]:
    """The code of all functions that are written inside another, at any depth."""
    for constant in outer.co_consts:
        if type(constant) is CodeType:
            yield constant
            yield from code_within(constant)


@functools.lru_cache(maxsize=1024)
def scope_within(outer: CodeType, code: CodeType) -> Scope | None:
    """None unless `code` is written inside `outer`."""
    inner = list(code_within(outer))
    if code not in inner:
        return None
    return Scope(
        frozenset(code.co_freevars).difference(outer.co_freevars),
        frozenset().union(*map(assigned_free_variables, inner)),
    )


def variables_of(fn: FunctionType) -> Iterator[Variable]:
    """Its defaults, and the variables that it closes over and does not assign."""
    code = fn.__code__
    if fn.__defaults__:
        names = reversed(code.co_varnames[: code.co_argcount])
        for name, value in zip(names, reversed(fn.__defaults__), strict=False):
            yield Variable(name, value, None)
    for name, value in (fn.__kwdefaults__ or {}).items():
        yield Variable(name, value, None)
    assigned = _assigned_in(code) if fn.__closure__ else ()
    for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:  # It has no value yet.
            continue
        if name not in assigned:
            yield Variable(name, value, cell)


@functools.lru_cache(maxsize=1024)
def _assigned_in(code: CodeType) -> frozenset[str]:
    return frozenset().union(*map(assigned_free_variables, (code, *code_within(code))))


def is_immutable(value: Any, depth: int = 8) -> bool:
    """Whether it is storable, and no step can change it."""
    cls: Any = type(value)
    if value is None or cls is str or cls is bool or issubclass(cls, Enum):
        return True
    if scalar_tag(cls):
        return cls is not bytearray
    if cls in (tuple, frozenset) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        members = value
    elif _is_frozen_record(cls):
        members = [getattr(value, name, None) for name in fields_of(cls)]
    else:
        return False
    return depth > 0 and all(is_immutable(member, depth - 1) for member in members)


def _is_frozen_record(cls: Any) -> bool:
    if dataclasses.is_dataclass(cls):
        return bool(getattr(cls, "__dataclass_params__").frozen)  # noqa: B009
    return is_model(cls) and bool(cls.model_config.get("frozen"))
