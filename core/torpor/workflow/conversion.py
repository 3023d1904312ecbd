"""Checks one value from outside against an annotation, and converts it.

Pydantic does the work, and is imported only for a value that does not already fit a simple type.
"""

import contextlib
import functools
import inspect
import json
import reprlib
import sys
import typing
from collections.abc import Mapping
from datetime import timedelta
from types import NoneType, UnionType
from typing import Annotated, Any

from torpor.model.duration import Duration, to_timedelta
from torpor.model.errors import BadInput, UnknownClass, Unserializable
from torpor.model.values import Json, decode, encode
from torpor.model.values.classes import is_instance
from torpor.model.values.hints import field_annotations
from torpor.model.values.lenient import decode_foreign
from torpor.model.values.records import record_tag
from torpor.model.values.registry import by_class
from torpor.model.values.scalars import scalar_tag

SIMPLE: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "duration": Duration,
}
_SIMPLE_CLASSES = {kind: name for name, kind in SIMPLE.items() if type(kind) is type}
_UNIONS = (typing.Union, UnionType)
_show = reprlib.Repr()
_show.maxstring = _show.maxother = 80


def show(value: Any) -> str:
    try:
        return _show.repr(value)
    except ValueError:  # An integer with too many digits to print.
        return f"a large {type(value).__name__}"


def simple_name(annotation: Any) -> str:
    """A name such as "int" or "duration?", or "any" where the annotation is not simple."""
    if type(annotation) is type:
        return _SIMPLE_CLASSES.get(annotation, "any")
    suffix = ""
    if typing.get_origin(annotation) in _UNIONS:
        options = [option for option in typing.get_args(annotation) if option is not NoneType]
        if len(options) == 1:
            annotation = options[0]
            suffix = "?"
    return next((name + suffix for name, kind in SIMPLE.items() if annotation == kind), "any")


def simple_annotation(name: str) -> Any:
    kind = SIMPLE.get(name.removesuffix("?"), Any)
    return kind | None if name.endswith("?") and kind is not Any else kind


def convert(value: Any, annotation: Any) -> Any:
    """Raises BadInput with a short cause, whatever goes wrong."""
    if annotation is Any or annotation is object:
        return value
    if type(value) is annotation and _needs_no_check(annotation):
        return value
    name = simple_name(annotation)
    kind = name.removesuffix("?")
    if (value is None and kind != name) or type(value) is SIMPLE.get(kind):
        return value
    if kind == "duration":
        return to_timedelta(value)
    if kind == "float" and type(value) is int and abs(value) < 2**53:
        return float(value)
    try:
        return _validate(value, annotation)
    except Exception as error:
        raise BadInput(_cause(error, value, annotation)) from None


def _needs_no_check(cls: type) -> bool:
    """Whether pydantic would hand any instance back as it is."""
    if cls in _SIMPLE_CLASSES or cls in (list, dict) or cls in by_class:
        return True
    if scalar_tag(cls) not in (None, "decimal"):
        return True
    return record_tag(cls) == "dataclass" and not hasattr(cls, "__pydantic_fields__")


def read_text(text: str, annotation: Any) -> tuple[Any, Any]:
    """Reads NAME=VALUE's value. Gives what it was read as, and that converted."""
    options = _options(annotation)
    word = text.strip()
    readings: list[Any] = [text]
    if NoneType in options and str not in options and word.lower() in ("none", "null"):
        readings = [None]
    elif options - {NoneType} != {str}:
        if options - {NoneType} == {int} and word.isascii() and word.isdigit() and len(word) < 99:
            return int(word), int(word)
        readings += [word] * (word != text)
        with contextlib.suppress(ValueError, RecursionError):
            parsed = json.loads(word, parse_constant=_not_json)
            # Text goes first where it can, so that Decimal("19.90") keeps its digits.
            first = isinstance(parsed, list | dict) or options & {Any, object, int, float, bool}
            readings.insert(0 if first else len(readings), parsed)
    errors = []
    for reading in readings:
        try:
            return reading, convert(reading, annotation)
        except BadInput as error:
            errors.append(error)
    raise errors[0]


def keep(given: Any, converted: Any, annotation: Any, what: str) -> tuple[Json, bool]:
    """Encodes the converted value or, failing that, one to convert again (and says which)."""
    try:
        data = encode(converted, what)
        decode(data, lambda: annotation)
        return data, False
    except (Unserializable, UnknownClass) as error:
        failure = Unserializable(f"{what}: {error}") if type(error) is UnknownClass else error
    if annotation is not Any:
        for dump in (False, True):
            with contextlib.suppress(Exception):
                data = encode(
                    adapter_for(annotation).dump_python(given, mode="json", warnings="error")
                    if dump
                    else given
                )
                again = restore(data, True, annotation)
                if type(again) is type(converted) and (again == converted or not dump):
                    return data, True
    raise failure


def restore(data: Json, raw: bool, annotation: Any) -> Any:
    """The value that `keep` stored."""
    if raw:
        return convert(decode_foreign(data, lambda: annotation), annotation)
    return decode(data, lambda: annotation)


def refit(value: Any, annotation: Any) -> Any:
    """Converts a stored value again only if its annotation has since become another class."""
    if type(value) is annotation or annotation is Any:
        return value
    if simple_name(annotation) != "any":
        return convert(value, annotation)
    options = _options(annotation)
    plain = "Annotated" not in str(annotation)  # A validator may give any type.
    if plain and all(map(_is_concrete, options)) and not isinstance(value, tuple(options)):
        return convert(value, annotation)
    return value


def _is_concrete(cls: Any) -> bool:
    return isinstance(cls, type) and bool(
        cls in (NoneType, list, dict, set, tuple) or scalar_tag(cls) or record_tag(cls)
    )


def checkable(as_type: Any) -> None:
    """Raises TypeError for something that values cannot be checked against."""
    if as_type is Any or as_type is None or simple_name(as_type) != "any":
        return
    try:
        if not (isinstance(as_type, type) or type(as_type).__module__.startswith(("typ", "coll"))):
            raise TypeError("it is not a type")
        is_opaque = adapter_for(as_type).core_schema["type"] in ("is-instance", "callable")
        if is_opaque and as_type not in by_class:
            raise TypeError("no stored value can be one")
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise TypeError(
            f"as_type must be a type that pydantic can check, such as int, list[str], a dataclass "
            f"or a model, and got {show(as_type)}: {cause}"
        ) from None


def _not_json(text: str) -> None:
    raise ValueError(text)


def _options(annotation: Any) -> set[Any]:
    """The alternatives of a union, without their constraints and type arguments."""
    origin = typing.get_origin(annotation)
    if origin in _UNIONS:
        return {option for arg in typing.get_args(annotation) for option in _options(arg)}
    if origin is Annotated:
        return {timedelta} if annotation == Duration else _options(typing.get_args(annotation)[0])
    for wrapped in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if hasattr(annotation, wrapped):
            return _options(getattr(annotation, wrapped))
    return {origin or annotation}


def _validate(value: Any, annotation: Any) -> Any:
    adapter = adapter_for(annotation)
    is_registered = isinstance(annotation, type) and annotation in by_class
    if is_registered and not (isinstance(value, annotation) or record_tag(annotation)):
        value = by_class[annotation].decode(value)  # JSON from outside gives the stored form.
    try:
        return adapter.validate_python(value, **_by_name())
    except ValueError:
        if isinstance(value, str) and timedelta in _options(annotation):
            with contextlib.suppress(ValueError):
                return adapter.validate_python(to_timedelta(value))
        # A strict model takes a date as text only from JSON.
        with contextlib.suppress(Exception):
            return adapter.validate_json(json.dumps(value), **_by_name())
        raise


@functools.cache
def _by_name() -> dict[str, bool]:
    """A model that the sender alone has arrives under its fields' names, not their aliases."""
    from pydantic import TypeAdapter

    known = "by_name" in inspect.signature(TypeAdapter.validate_python).parameters
    return {"by_name": True} if known else {}


def adapter_for(annotation: Any) -> Any:
    """pydantic's `TypeAdapter` for an annotation."""
    try:
        hash(annotation)
    except TypeError:
        return _make_adapter.__wrapped__(annotation, "")
    # Unions are equal whatever their order, but convert by it.
    return _make_adapter(annotation, repr(annotation))


@functools.lru_cache(maxsize=512)
def _make_adapter(annotation: Any, spelling: str) -> Any:
    from pydantic import PydanticSchemaGenerationError, TypeAdapter

    annotation = _portable(annotation, ())
    try:
        return TypeAdapter(annotation)
    except PydanticSchemaGenerationError:
        return TypeAdapter(annotation, config={"arbitrary_types_allowed": True})


def _portable(annotation: Any, within: tuple[Any, ...]) -> Any:
    """Swaps what pydantic refuses: a Protocol, and before Python 3.12 typing.TypedDict."""
    if isinstance(annotation, type) and typing.Protocol in annotation.__bases__:
        return Any
    if sys.version_info < (3, 12) and typing.is_typeddict(annotation):
        if annotation in within:
            return dict[str, Any]
        backport: Any = sys.modules["typing_extensions"].TypedDict
        fields = field_annotations(annotation).items()
        required = annotation.__required_keys__
        marks: tuple[Any, Any] = (typing.NotRequired, typing.Required)
        return backport(
            annotation.__name__,
            {
                name: field if typing.get_origin(field) in marks else marks[name in required][field]
                for name, declared in fields
                for field in [_portable(declared, (*within, annotation))]
            },
        )
    args = typing.get_args(annotation)
    swapped = tuple(_portable(arg, within) for arg in args)
    if all(a is b for a, b in zip(args, swapped, strict=True)):
        return annotation
    origin = typing.get_origin(annotation)
    origin = typing.Union if origin is UnionType else origin
    return origin[swapped if len(swapped) > 1 else swapped[0]]


def _type_name(annotation: Any) -> str:
    if isinstance(annotation, type):
        return annotation.__name__
    return str(annotation).replace(str(Duration), "Duration").replace("typing.", "")[:200]


def _cause(error: Exception, value: Any, annotation: Any) -> str:
    if is_instance(error, "pydantic_core", "ValidationError"):
        problems: list[Mapping[str, Any]] = typing.cast(Any, error).errors()
        lines = [
            f"{'.'.join(map(str, p['loc']))}: {p['msg']}" if p["loc"] else p["msg"]
            for p in problems[:3]
        ]
        detail = "; ".join(lines) + (f"; and {len(problems) - 3} more" * (len(problems) > 3))
    else:
        from torpor.model.failures import describe_error, encode_error

        detail = "checking it raised " + describe_error(encode_error(error)).partition("\n")[0]
    return f"expected {_type_name(annotation)}, and got {show(value)} ({detail[:500]})."
