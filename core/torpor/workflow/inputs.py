"""A run's input: bound to the workflow's parameters, converted once, stored and compared.

A stored input is an object with these keys, of which only the first two are always there:

    values    the encoded arguments by name; one that has no name is "*" and its position
    digests   for each argument, its digest, and that of what was given if it differs
    defaults  the arguments that equal their parameter's default
    raw       those that cannot be stored once converted, and are converted on every replay
    untyped   those that no annotation has converted
    unseen    true until the workflow's code has checked the input
    text      the arguments of an unseen input that are still text from a command line
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from torpor.model.calls import Parameter
from torpor.model.digest import digest, digest_encoded
from torpor.model.duration import Duration
from torpor.model.errors import BadInput, TorporError, Unserializable
from torpor.model.values import Json, decode_or_plain, encode, to_plain
from torpor.model.values.encoding import oversize
from torpor.model.values.hints import annotation_of
from torpor.model.values.lenient import decode_foreign
from torpor.workflow.binding import LEFT_OUT, Text, bind
from torpor.workflow.conversion import (
    checkable,
    convert,
    keep,
    read_text,
    refit,
    restore,
    simple_annotation,
    simple_name,
)

__all__ = [
    "Inputs",
    "accept_unseen",
    "checkable",
    "fit",
    "input_digest",
    "plain_input",
    "same_input",
    "unpack",
]

_NO_TEXT: Mapping[str, str] = MappingProxyType({})
_KINDS: dict[Any, Literal["positional", "either", "keyword", "args", "kwargs"]] = {
    inspect.Parameter.POSITIONAL_ONLY: "positional",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "either",
    inspect.Parameter.KEYWORD_ONLY: "keyword",
    inspect.Parameter.VAR_POSITIONAL: "args",
    inspect.Parameter.VAR_KEYWORD: "kwargs",
}
_ANYTHING = [Parameter("args", "args", "any", False), Parameter("kwargs", "kwargs", "any", False)]


class _Taken(NamedTuple):
    """One argument, converted."""

    data: Json
    raw: bool
    """Whether the data must be converted again on every replay."""
    digests: list[str]


class Inputs:
    """The parameters of one workflow function. Messages call it `name`, or by its own name."""

    def __init__(self, fn: Callable[..., Any], name: str | None = None) -> None:
        self._fn = fn
        self._name = name or str(getattr(fn, "__name__", type(fn).__name__))

    @functools.cached_property
    def _declared(self) -> dict[str, inspect.Parameter]:
        declared = list(inspect.signature(self._fn).parameters.values())
        if declared and _KINDS[declared[0].kind] != "args":
            del declared[0]
        return {
            p.name: p.replace(annotation=annotation_of(self._fn, p.annotation)) for p in declared
        }

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        return {name: _annotation(p) for name, p in self._declared.items()}

    @functools.cached_property
    def _parameters(self) -> list[Parameter]:
        return [
            Parameter(
                p.name,
                _KINDS[p.kind],
                simple_name(self._annotations[p.name]),
                p.default is LEFT_OUT and _KINDS[p.kind] not in ("args", "kwargs"),
            )
            for p in self._declared.values()
        ]

    @functools.cached_property
    def _defaults(self) -> dict[str, _Taken]:
        """Each storable default. One that does not fit stays as it is."""
        defaults = {}
        for name, p in self._declared.items():
            for annotation in (self._annotations[name], Any):
                if p.default is not LEFT_OUT and name not in defaults:
                    with contextlib.suppress(BadInput, Unserializable):
                        defaults[name] = _take(self._name, name, p.default, annotation, False)
        return defaults

    def parameters(self) -> list[Parameter]:
        return list(self._parameters)

    def schemas(self) -> dict[str, Json]:
        """Each parameter's JSON Schema, with its default. For `*args`, that of one argument."""
        from torpor.workflow.schemas import is_secret, schema_of

        schemas = {}
        for name, p in self._declared.items():
            schemas[name] = schema_of(self._annotations[name])
            if name in self._defaults and not is_secret(schemas[name]):
                # As it was written, where it can be: "7d" says more than its seconds.
                is_text = type(p.default) is str
                default = p.default if is_text else to_plain(self._default_data(name))
                schemas[name] = schemas[name] | {"default": default}
        return schemas

    def accept(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], text: Mapping[str, str] = _NO_TEXT
    ) -> Json:
        """The stored input for these arguments. Raises BadInput or Unserializable."""
        return self._accept(args, kwargs, text, encoded=False)

    def accept_encoded(
        self, args: Sequence[Json], kwargs: Mapping[str, Json], text: Mapping[str, str] = _NO_TEXT
    ) -> Json:
        """`accept` for encoded arguments. One of an unknown class is converted from its fields."""
        return self._accept(args, kwargs, text, encoded=True)

    def settle(self, stored: Json) -> Json:
        """Finishes an input made by `accept_unseen`. Any other is returned as it is."""
        if not stored.get("unseen"):
            return stored
        values = {
            key: Text(data) if key in stored.get("text", ()) else data
            for key, data in stored["values"].items()
        }
        settled = self._accept(*self._unbind(values), _NO_TEXT, encoded=True)
        for key, digests in stored["digests"].items():
            if key in settled["digests"]:
                settled["digests"][key] = list(dict.fromkeys(settled["digests"][key] + digests[1:]))
        return settled

    def arguments(self, stored: Json) -> tuple[list[Any], dict[str, Any]]:
        """Fresh arguments for one replay. Raises BadInput or UnknownClass if they no longer fit."""
        stored = self.settle(stored)
        bound = bind(self._name, self._parameters, *self._unbind(stored["values"]), _NO_TEXT)
        raw = stored.get("raw", ())
        args = []
        kwargs = {}
        for key, (parameter, data) in bound.items():
            annotation = self._annotations[parameter.name]
            try:
                if data is not LEFT_OUT:
                    value = restore(data, key in raw, annotation)
                    if key not in stored.get("defaults", ()) or data != self._default_data(key):
                        value = refit(value, annotation)
                elif key in self._defaults:
                    value = restore(self._defaults[key].data, self._defaults[key].raw, annotation)
                else:
                    value = self._declared[parameter.name].default
            except BadInput as error:
                raise _bad_argument(self._name, key, error) from None
            if parameter.kind in ("keyword", "kwargs"):
                kwargs[key] = value
            else:
                args.append(value)
        return args, kwargs

    def _default_data(self, key: str) -> Json:
        return self._defaults[key].data if key in self._defaults else None

    def _unbind(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        named = {}
        rest = []
        for key, value in values.items():
            if key.startswith("*"):
                rest.append(value)
            else:
                named[key] = value
        if not rest or "*0" in values:
            return rest, named
        leading = [p.name for p in self._parameters if p.kind in ("positional", "either")]
        if not all(name in named for name in leading):
            raise BadInput(
                f"The parameters of workflow {self._name} have changed before its *args."
            )
        return [named.pop(name) for name in leading] + rest, named

    def _accept(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], text: Mapping[str, str], encoded: bool
    ) -> Json:
        stored: dict[str, Any] = {"values": {}, "digests": {}}
        bound = bind(self._name, self._parameters, args, kwargs, text)
        for key, (parameter, given) in bound.items():
            default = self._defaults.get(key) if key == parameter.name else None
            annotation = self._annotations[parameter.name]
            if given is not LEFT_OUT:
                data, raw, digests = _take(self._name, key, given, annotation, encoded)
            elif default is not None:
                data, raw, digests = default
            else:
                continue
            stored["values"][key] = data
            stored["digests"][key] = digests
            if raw:
                stored.setdefault("raw", []).append(key)
            if annotation is Any:
                stored.setdefault("untyped", []).append(key)
            if default is not None and digests[0] == default.digests[0]:
                stored.setdefault("defaults", []).append(key)
        return _within_limit(self._name, stored)


def accept_unseen(
    workflow: str,
    parameters: list[Parameter] | None,
    args: Sequence[Json],
    kwargs: Mapping[str, Json],
    text: Mapping[str, str] = _NO_TEXT,
) -> Json:
    """The stored input where the code is not at hand, from encoded arguments."""
    stored: dict[str, Any] = {"values": {}, "digests": {}, "unseen": True}
    bound = bind(workflow, _ANYTHING if parameters is None else parameters, args, kwargs, text)
    for key, (parameter, given) in bound.items():
        if given is LEFT_OUT:
            continue
        annotation = simple_annotation(parameter.type)
        if annotation is not Any:
            data, _, digests = _take(workflow, key, given, annotation, encoded=True)
        elif type(given) is Text:
            data = str(given)
            digests = [_text_digest(given)]
            stored.setdefault("text", []).append(key)
        else:
            data = given
            digests = [digest_encoded(given)]
        if annotation is Any:
            stored.setdefault("untyped", []).append(key)
        stored["values"][key] = data
        stored["digests"][key] = digests
    return _within_limit(workflow, stored)


def input_digest(stored: Json) -> str:
    """One digest of all the arguments, as they were converted."""
    return digest({key: digests[0] for key, digests in stored["digests"].items()})


def same_input(a: Json, b: Json) -> bool:
    """Whether a start with one input should reconnect to a run that has the other."""
    ours = _keys(a, b)
    theirs = _keys(b, a)
    for name in ours.keys() | theirs.keys():
        x = ours.get(name)
        y = theirs.get(name)
        if (x is None or x in a.get("defaults", ())) and (y is None or y in b.get("defaults", ())):
            continue
        if x is None or y is None:
            return False
        (final, *given) = a["digests"][x]
        (other, *other_given) = b["digests"][y]
        if not (
            final == other
            or set(given or [final]).intersection(other_given or [other])
            or _would_become(a, x, b, y)
            or _would_become(b, y, a, x)
        ):
            return False
    return True


def plain_input(stored: Json) -> dict[str, Json]:
    """The arguments by name, as plain JSON for display."""
    return {key: to_plain(data) for key, data in stored["values"].items()}


def fit(data: Json, as_type: Any) -> Json:
    """Checks and converts an encoded payload, for the journal. Raises BadInput with the cause."""
    if as_type is Any:
        return data
    try:
        given = decode_foreign(data, lambda: as_type)
        kept, raw = keep(given, convert(given, as_type), as_type, "The value")
    except TorporError as error:
        raise BadInput(str(error)) from None
    # A dict with one key shows well in a history, and one that was already so is wrapped too.
    return {"$raw": kept} if raw else {"$fit": kept} if _wrapped(kept) else kept


def unpack(data: Json, as_type: Any) -> Any:
    """The value for the workflow, from what `fit` gave. Raises BadInput or UnknownClass."""
    if as_type is Any:
        return decode_or_plain(data)
    if _wrapped(data):
        ((key, kept),) = data.items()
        return refit(restore(kept, key == "$raw", as_type), as_type)
    return refit(restore(data, False, as_type), as_type)


def _wrapped(data: Json) -> bool:
    return type(data) is dict and len(data) == 1 and ("$raw" in data or "$fit" in data)


def _annotation(p: inspect.Parameter) -> Any:
    """`count: int = None` takes None, as its author meant."""
    name = simple_name(p.annotation) if p.default is None else "any"
    return p.annotation if name == "any" else simple_annotation(name.removesuffix("?") + "?")


def _text_digest(text: str) -> str:
    return digest(("text", str(text)))


def _take(workflow: str, key: str, given: Any, annotation: Any, encoded: bool) -> _Taken:
    try:
        if type(given) is Text:
            first = _text_digest(given)
            given, value = read_text(str(given), annotation)
        else:
            first = digest_encoded(given) if encoded else ""
            given = decode_foreign(given, lambda: annotation) if encoded else given
            value = convert(given, annotation)
            if value is not given and not encoded:
                with contextlib.suppress(Unserializable):
                    encode(given)  # The digest of what cannot be stored says only its type.
                    first = digest(given)
    except BadInput as error:
        raise _bad_argument(workflow, key, error) from None
    data, raw = keep(given, value, annotation, f"The argument {key} of workflow {workflow}")
    final = digest_encoded(data) if raw else digest(value)
    return _Taken(data, raw, [final] if first in (final, "") else [final, first])


def _bad_argument(workflow: str, key: str, error: BadInput) -> BadInput:
    return BadInput(f"The argument {key} of workflow {workflow} does not fit: {error}")


def _within_limit(workflow: str, stored: Json) -> Json:
    if problem := oversize(stored["values"], f"The input of workflow {workflow}"):
        raise Unserializable(problem)
    return stored


def _keys(stored: Json, other: Json) -> dict[str, str]:
    """The keys of `stored`, under the names that `other` has for arguments given by position."""
    names = list(other["values"]) if stored.get("unseen") and "*0" not in other["values"] else []
    positions = {f"*{i}": name for i, name in enumerate(names) if name not in stored["values"]}
    return {positions.get(key, key): key for key in stored["values"]}


def _would_become(stored: Json, key: str, other: Json, other_key: str) -> bool:
    """Whether an argument that no code has seen yet is another spelling of the other's."""
    if not stored.get("unseen") or key not in stored.get("untyped", ()):
        return False
    if other_key in other.get("text", ()):
        return False
    data = stored["values"][key]
    target = decode_or_plain(other["values"][other_key])
    annotation: Any = Duration if type(target) is timedelta else type(target)
    if other_key in other.get("untyped", ()):
        annotation = Any
    try:
        if key in stored.get("text", ()):
            return digest(read_text(data, annotation)[1]) == digest(target)
        return digest(convert(decode_or_plain(data), annotation)) == digest(target)
    except BadInput:
        return False
