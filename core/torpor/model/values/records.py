"""Takes apart and rebuilds named tuples, dataclasses and pydantic models.

An instance is rebuilt from its state, as `copy` would: its constructor and validators have
already run once, and running them again could change it.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection
from types import MemberDescriptorType
from typing import Any, NamedTuple

from torpor.model.values.classes import is_model

RECORDS = ("model", "dataclass", "rootmodel", "namedtuple")
"""The tags of records."""
NO_DEFAULT: Any = object()
_IMMUTABLE_TYPE = 1 << 8
_set_attribute = object.__setattr__


class State(NamedTuple):
    fields: dict[str, Any]
    private: dict[str, Any]
    """Attributes that are not fields."""
    extra: dict[str, Any]
    """What a model with extra="allow" was given besides."""
    unset: list[str]
    """The fields that a model was not given, or that a dataclass has no value for."""


class Field(NamedTuple):
    default: Any = NO_DEFAULT
    factory: Callable[[dict[str, Any]], Any] | None = None
    """Takes the fields that come before this one."""


REQUIRED = Field()
"""Any field that has no default."""


class ClassChanged(Exception):
    """The class has changed too much. The argument says how."""


@functools.lru_cache(maxsize=1024)
def record_tag(cls: type) -> str | None:
    if issubclass(cls, tuple):
        return "namedtuple" if isinstance(getattr(cls, "_fields", None), tuple) else None
    # A base written in C, such as dict or Exception, has state that no attribute shows.
    if any(b.__flags__ & _IMMUTABLE_TYPE and b.__name__ != "Generic" for b in cls.__mro__[:-1]):
        return None
    if dataclasses.is_dataclass(cls):
        return "dataclass"
    if is_model(cls):
        return "rootmodel" if getattr(cls, "__pydantic_root_model__", False) else "model"
    return None


@functools.lru_cache(maxsize=1024)
def fields_of(cls: Any) -> dict[str, Field]:
    tag = record_tag(cls)
    if tag == "namedtuple":
        defaults = getattr(cls, "_field_defaults", {})
        return {name: Field(defaults.get(name, NO_DEFAULT)) for name in cls._fields}
    if declared := _pydantic_fields(cls):
        return {name: _model_field(info) for name, info in declared.items()}
    if tag == "dataclass":
        return {field.name: _dataclass_field(field) for field in dataclasses.fields(cls)}
    return {}


def _pydantic_fields(cls: Any) -> dict[str, Any]:
    declared = cls.model_fields if is_model(cls) else getattr(cls, "__pydantic_fields__", {})
    if record_tag(cls) != "dataclass":
        return dict(declared)
    names = [field.name for field in dataclasses.fields(cls)]
    return {name: declared[name] for name in names} if declared.keys() >= set(names) else {}


def _dataclass_field(field: Any) -> Field:
    if field.default_factory is not dataclasses.MISSING:
        return Field(factory=lambda _: field.default_factory())
    return REQUIRED if field.default is dataclasses.MISSING else Field(field.default)


def _model_field(info: Any) -> Field:
    if getattr(info, "default_factory_takes_validated_data", False):
        return Field(factory=info.default_factory)
    if info.default_factory is not None:
        return Field(factory=lambda _: info.default_factory())
    return REQUIRED if info.is_required() else Field(info.default, lambda _: info.get_default())


@functools.lru_cache(maxsize=1024)
def simple_fields(cls: Any) -> tuple[str, ...] | None:
    """The fields of a class that keeps them all in `__dict__`, and declares no other state.

    Most models and dataclasses are so, and `plans` has a short way in and out for them.
    """
    tag = record_tag(cls)
    if tag == "model" and (cls.__private_attributes__ or _extra_policy(cls) == "allow"):
        return None
    if tag not in ("model", "dataclass") or slots_of(cls):
        return None
    return tuple(fields_of(cls)) or None


def take_apart(value: Any, tag: str) -> State:
    cls: Any = type(value)
    names = fields_of(cls)
    if tag == "namedtuple":
        return State(dict(zip(names, value, strict=True)), _others(value, names), {}, [])
    if tag == "dataclass":
        fields = {n: v for n in names if (v := getattr(value, n, NO_DEFAULT)) is not NO_DEFAULT}
        return State(fields, _others(value, names), {}, [n for n in names if n not in fields])
    held = value.__dict__
    given = value.__pydantic_fields_set__
    return State(
        {name: held[name] for name in names if name in held},
        _others(value, names) | (getattr(value, "__pydantic_private__", None) or {}),
        value.__pydantic_extra__ or {},
        [name for name in names if name not in given],
    )


def _others(value: Any, fields: dict[str, Field]) -> dict[str, Any]:
    cls: Any = type(value)
    if simple_fields(cls) and value.__dict__.keys() <= fields.keys():
        return {}
    slots = {name: getattr(value, name) for name in slots_of(cls) if hasattr(value, name)}
    return {
        name: item
        for name, item in (getattr(value, "__dict__", {}) | slots).items()
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(cls, name, None), functools.cached_property)
    }


@functools.lru_cache(maxsize=1024)
def slots_of(cls: type) -> dict[str, Any]:
    """The attributes that live outside an instance's `__dict__`."""
    return {
        name: slot
        for base in reversed(cls.__mro__)
        for name, slot in vars(base).items()
        if isinstance(slot, MemberDescriptorType) and not name.startswith("__")
    }


def put(value: Any, name: str, item: Any) -> None:
    """Sets an attribute without running a property or a `__setattr__`."""
    cls: Any = type(value)
    if slot := slots_of(cls).get(name):
        slot.__set__(value, item)
    else:
        value.__dict__[name] = item


def dropped_fields(cls: Any, stored: dict[str, Any], unset: list[str]) -> Collection[str]:
    """The stored fields that a pydantic model no longer has, and that it would ignore.

    If the model has gained a field as well, one that held a value may have been renamed. It is not
    dropped, since the new field's default would silently take the place of that value.
    """
    declared = fields_of(cls)
    gone = stored.keys() - declared.keys()
    if not gone or record_tag(cls) != "model" or _extra_policy(cls) != "ignore":
        return ()
    has_new_field = bool(declared.keys() - stored.keys())
    return gone.intersection(unset) if has_new_field else gone


def _extra_policy(model: Any) -> str:
    return model.model_config.get("extra") or "ignore"


def rebuild(cls: Any, state: State) -> Any:
    declared = fields_of(cls)
    if gone := [name for name in state.fields if name not in declared]:
        new = [name for name in declared if name not in state.fields]
        guess = f", which may have been renamed {new[0]!r}" if new else ""
        raise ClassChanged(f"it no longer has the field {gone[0]!r}{guess}")
    fields: dict[str, Any] = {}
    extra = dict(state.extra)
    given = {*state.fields, *extra}.difference(state.unset)
    for name, field in declared.items():
        if name in state.fields:
            fields[name] = state.fields[name]
        elif name in extra:
            fields[name] = extra.pop(name)
        elif name in state.unset:
            continue
        elif field.factory is not None:
            fields[name] = field.factory(fields)
        elif field.default is not NO_DEFAULT:
            fields[name] = field.default
        else:
            raise ClassChanged(f"its field {name!r} is new and has no default")

    tag = record_tag(cls)
    private = dict(state.private)
    if tag == "namedtuple":
        value = tuple.__new__(cls, fields.values())
        fields = {}
    else:
        value = object.__new__(cls)
    if tag in ("model", "rootmodel"):
        _set_attribute(value, "__pydantic_fields_set__", given)
        _restore_model(value, tag, extra, private)
    for name, item in (fields | private).items():
        put(value, name, item)
    return value


def _restore_model(value: Any, tag: str, extra: dict[str, Any], private: dict[str, Any]) -> None:
    """Moves the declared private attributes out of `private`, to where pydantic keeps them."""
    from pydantic_core import PydanticUndefined

    cls = type(value)
    allows_extra = _extra_policy(cls) == "allow"
    if _extra_policy(cls) == "ignore":
        value.__pydantic_fields_set__.difference_update(extra)
    elif extra and not allows_extra:
        raise ClassChanged(f"it no longer allows the extra field {next(iter(extra))!r}")
    kept = {}
    for name, attribute in cls.__private_attributes__.items():
        if name in private:
            kept[name] = private.pop(name)
        elif attribute.default_factory is not None:
            kept[name] = attribute.default_factory()
        elif attribute.default is not PydanticUndefined:
            kept[name] = attribute.get_default()
    if tag == "model":
        _set_attribute(value, "__pydantic_extra__", extra if allows_extra else None)
    if tag == "model" or cls.__private_attributes__:
        held = kept if cls.__private_attributes__ else None
        _set_attribute(value, "__pydantic_private__", held)


def dump_field(cls: type, name: str, item: Any) -> str | None:
    """Pydantic's JSON for a field of a type such as HttpUrl, if it reads back as the same."""
    try:
        text: str = _adapter(cls, name).dump_json(item, round_trip=True, warnings="error").decode()
        return text if _same(load_field(cls, name, text), item) else None
    except Exception:
        return None


def load_field(cls: type, name: str, text: str) -> Any:
    return _adapter(cls, name).validate_json(text)


@functools.lru_cache(maxsize=1024)
def _adapter(cls: type, name: str) -> Any:
    annotation = _pydantic_fields(cls)[name].annotation
    from pydantic import TypeAdapter

    return TypeAdapter(annotation)


def _same(a: Any, b: Any) -> bool:
    cls: Any = type(a)
    if type(a) is not type(b) or a != b:
        return False
    if isinstance(a, dict):
        return _same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return all(map(_same, a, b))
    if tag := record_tag(cls):
        return _same(take_apart(a, tag).fields, take_apart(b, tag).fields)
    return True
