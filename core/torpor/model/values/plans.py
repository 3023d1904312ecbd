"""The short way to take apart and rebuild most models and dataclasses.

Such an instance is nothing but its fields, which it keeps in `__dict__`. What is the same for all
the instances of a class is worked out once, as its `Plan`. A plan gives just what `take_apart` and
`rebuild` in `records` would. Whatever it has no short way for goes to those.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torpor.model.values.records import record_tag, simple_fields

_new = object.__new__


class Plan:
    """For a dataclass."""

    def __init__(self, cls: type, names: tuple[str, ...]) -> None:
        self.names = names
        """Its fields, in order."""
        self._cls = cls
        self._set_fields = _setter(cls, "__dict__")
        has_descriptor = any(_is_data_descriptor(_declared(cls, name)) for name in names)
        has_hook = _declared(cls, "__getattribute__") is not object.__getattribute__
        self._computes_fields = has_descriptor or has_hook

    def unset_in(self, value: Any) -> Sequence[str] | None:
        """The fields that it was not given. None unless its `__dict__` is just its fields."""
        return None if self._computes_fields or tuple(value.__dict__) != self.names else ()

    def rebuild(self, fields: dict[str, Any], unset: Collection[str]) -> Any:
        """An instance that has `fields` as its `__dict__`. Their keys must be `names`."""
        value: Any = _new(self._cls)
        self._set_fields(value, fields)
        return value


class _ModelPlan(Plan):
    """For a pydantic model, which also knows the fields that it was given."""

    def __init__(self, cls: type, names: tuple[str, ...]) -> None:
        super().__init__(cls, names)
        self._all = set(names)
        self._set_given = _setter(cls, "__pydantic_fields_set__")
        self._set_extra = _setter(cls, "__pydantic_extra__")
        self._set_private = _setter(cls, "__pydantic_private__")

    def unset_in(self, value: Any) -> Sequence[str] | None:
        private = getattr(value, "__pydantic_private__", None)
        if private or value.__pydantic_extra__ or tuple(value.__dict__) != self.names:
            return None
        given = value.__pydantic_fields_set__
        return () if given >= self._all else self._other_than(given)

    def rebuild(self, fields: dict[str, Any], unset: Collection[str]) -> Any:
        value: Any = _new(self._cls)
        self._set_fields(value, fields)
        self._set_given(value, self._all.difference(unset) if unset else self._all.copy())
        self._set_extra(value, None)
        self._set_private(value, None)
        return value

    def _other_than(self, given: Collection[str]) -> list[str]:
        return [name for name in self.names if name not in given]


@functools.lru_cache(maxsize=1024)
def plan_of(cls: Any) -> Plan | None:
    """None for a class whose instances may be more than their `__dict__` of fields."""
    names = simple_fields(cls)
    if names is None:
        return None
    return _ModelPlan(cls, names) if record_tag(cls) == "model" else Plan(cls, names)


def _declared(cls: type, name: str) -> Any:
    """What the class or a base has under that name, without running a descriptor."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def _is_data_descriptor(declared: Any) -> bool:
    return hasattr(type(declared), "__set__") or hasattr(type(declared), "__delete__")


def _setter(cls: type, name: str) -> Callable[[Any, Any], None]:
    """`object.__setattr__` for one name, with the search of the class done beforehand."""
    declared = _declared(cls, name)
    set_slot: Callable[[Any, Any], None] | None = getattr(declared, "__set__", None)
    return set_slot or (lambda value, item: object.__setattr__(value, name, item))
