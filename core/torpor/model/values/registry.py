"""Classes that the user has made storable, each through a value that is storable already."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from torpor.model.errors import BadInput
from torpor.model.names import check_name
from torpor.model.values.classes import name_of
from torpor.model.values.scalars import scalar_tag

T = TypeVar("T")

REGISTERED = "registered"
"""The tag of such a value."""

_BUILT_IN = (type(None), bool, int, float, str, list, tuple, set, frozenset, dict)


class Registration(NamedTuple):
    cls: type
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


by_class: dict[type, Registration] = {}
by_name: dict[str, Registration] = {}


def register_type(
    cls: type[T],
    *,
    encode: Callable[[T], Any],
    decode: Callable[[Any], T],
    name: str | None = None,
) -> None:
    """Make a class storable in this process. Call it at import, beside the workflows.

    Args:
        cls: The class. Its subclasses are not covered.
        encode: Gives a storable value for an instance. Equal instances must give equal values.
        decode: Gives an instance for that value. It runs on every replay.
        name: What stored values know the class by. The default is its module and its name.

    Raises:
        TypeError: `cls` is not a class, or `encode` or `decode` is not a function.
        BadInput: Torpor stores that class itself, or another class has that name.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_type() takes a class, and got {cls!r:.80}.")
    if not (callable(encode) and callable(decode)):
        raise TypeError(f"register_type({cls.__name__}) takes functions as encode= and decode=.")
    if cls in _BUILT_IN or scalar_tag(cls):
        raise BadInput(f"{cls.__name__} can be stored already, and its form cannot be changed.")
    name = name_of(cls) if name is None else check_name(name, "A type's name")
    # A module that is loaded again makes its classes again.
    if name in by_name and name_of(by_name[name].cls) != name_of(cls):
        raise BadInput(
            f"The name {name!r} is taken by {name_of(by_name[name].cls)}. "
            f"Give {cls.__name__} another with name=."
        )
    by_class[cls] = by_name[name] = Registration(cls, name, encode, decode)
