"""What to tell the user about a value that cannot be stored."""

from typing import Any

_CONVERTIBLE = (dict, list, tuple, set, frozenset, str, bytes, int, float)


def is_row(cls: type) -> bool:
    """Whether SQLAlchemy maps the class to a table. Its instances are tied to a session."""
    return "_sa_class_manager" in cls.__dict__


def remedy(value: Any) -> str:
    """A sentence, or the line of code, that makes the value storable."""
    cls = type(value)
    name = cls.__name__
    if hasattr(cls, "__await__"):
        return "Is an await missing?"
    if is_row(cls):
        columns = f"{{k: getattr(row, k) for k in {name}.__mapper__.column_attrs.keys()}}"
        return _register(name, f"lambda row: {columns}", f"lambda columns: {name}(**columns)")
    if hasattr(cls, "__attrs_attrs__"):
        fields = f"{{f.alias: getattr(it, f.name) for f in attrs.fields({name}) if f.init}}"
        return _register(name, f"lambda it: {fields}", f"lambda fields: {name}(**fields)")
    if cls.__module__ == "numpy" and hasattr(value, "dtype"):
        return _for_numpy(value)
    for base in _CONVERTIBLE:
        if isinstance(value, base):
            return f"Convert it to a plain {base.__name__}."
    if hasattr(cls, "__next__"):
        return "Convert it to a list."
    return "Use plain data, a dataclass or a pydantic model, or torpor.register_type()."


def _for_numpy(value: Any) -> str:
    name = f"numpy.{type(value).__name__}"
    if name == "numpy.ndarray":
        return "Convert it with .tolist()."
    is_plain = value.dtype.kind in "biufSU" and type(value.item()) is not type(value)
    if is_plain:
        return _register(name, f"{name}.item", name)
    encode = "lambda it: (it.dtype.str, it.tobytes())"
    return _register(name, encode, "lambda kept: numpy.frombuffer(kept[1], kept[0])[0]")


def _register(name: str, encode: str, decode: str) -> str:
    return (
        "Add this line beside the workflow:\n"
        f"    torpor.register_type({name}, encode={encode}, decode={decode})"
    )
