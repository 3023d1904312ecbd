"""`Limit`, as an author declares it, and how a call's arguments give its key."""

import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from torpor.model.duration import to_seconds
from torpor.model.errors import BadInput
from torpor.model.limits import Numbers, Terms, digest_key
from torpor.model.names import check_name
from torpor.model.values import encode, to_plain
from torpor.model.values.scalars import MASK

_MAX_NAME = 100
_MAX_LIMITS = 8
_RATE_FORMS = 'Write a whole number and a time, such as "5/s", "100/min", "1000/h" or "10/30s".'


@dataclass(frozen=True)
class Limit:
    """A bound that holds across all the runs and processes of an app.

    Give it to `@step`, `ctx.options` or `@app.workflow` as `limit=`, or to `ctx.hold`.

    Args:
        name: Limits of one name share their allowance, and must have the same numbers.
        concurrent: How many may hold a place at once.
        rate: How many are admitted in any window, such as "5/s", "100/min" or "10/30s".
        key: A parameter's name, or a function that takes some of the call's arguments by their
            names, or all of them in order (without `ctx`). Each value has an allowance of its own.

    Raises:
        BadInput: One of these is not valid, or there is neither `concurrent` nor `rate`.
    """

    name: str
    _: KW_ONLY
    concurrent: int | None = None
    rate: str | None = None
    key: str | Callable[..., Any] | None = None
    numbers: Numbers = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", check_name(self.name, "A limit's name", _MAX_NAME))
        concurrent = self.concurrent
        if concurrent is None and self.rate is None:
            raise BadInput(
                f"Limit {self.name} limits nothing. Give it concurrent=, rate= or both.\n"
                f'    right: Limit("{self.name}", concurrent=2, rate="5/s")'
            )
        if concurrent is not None and (type(concurrent) is not int or concurrent < 1):
            raise BadInput(
                f"Limit {self.name} has concurrent={concurrent!r}. It must be a whole number "
                f'from 1.\n    right: Limit("{self.name}", concurrent=1)'
            )
        is_function = callable(self.key) and not inspect.iscoroutinefunction(self.key)
        if not (self.key is None or isinstance(self.key, str) or is_function):
            raise BadInput(
                f"Limit {self.name} has key={self.key!r}. It takes a parameter's name, or a plain "
                'function of the arguments.\n    right: key="account"'
            )
        admissions, period = (None, 0.0) if self.rate is None else _read_rate(self.rate)
        object.__setattr__(self, "numbers", Numbers(concurrent, admissions, period))


Limits = Limit | Sequence[Limit] | None
"""What `limit=` takes."""


def read_limits(given: Any) -> tuple[Limit, ...]:
    """What was given as `limit=`, in order of name. Raises `TypeError` or `BadInput`."""
    if given is None:
        return ()
    limits = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(limit, Limit) for limit in limits):
        raise TypeError(
            f"limit= takes a Limit, or a list of them.\n    wrong: limit={given!r}\n"
            '    right: limit=torpor.Limit("name", concurrent=2, rate="5/s")'
        )
    if len(limits) > _MAX_LIMITS:
        raise BadInput(f"limit= takes up to {_MAX_LIMITS} limits, and got {len(limits)}.")
    if len({limit.name for limit in limits}) < len(limits):
        raise BadInput(f"limit= has one name twice: {given!r}. Give each limit its own name.")
    return tuple(sorted(limits, key=lambda limit: limit.name))


class KnownLimits:
    """The numbers under which an app has used each limit's name."""

    def __init__(self) -> None:
        self._first: dict[str, Limit] = {}

    def add(self, limits: Sequence[Limit]) -> None:
        """Raises `BadInput` if the app has used one of these names with other numbers."""
        for limit in limits:
            first = self._first.setdefault(limit.name, limit)
            if first.numbers != limit.numbers:
                raise BadInput(
                    f"Limit {limit.name} is used with two sets of numbers: {first} and {limit}. "
                    "Make one Limit and share it, or give each its own name."
                )


def check_keys(limits: Sequence[Limit], fn: Callable[..., Any], skip: int = 0) -> None:
    """Raises `BadInput` for a key that names none of the parameters after the first `skip`."""
    for limit in limits:
        if not isinstance(limit.key, str):
            continue
        parameters = _signature(fn, skip).parameters.values()
        names = [parameter.name for parameter in parameters]
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if limit.key not in names and not takes_any:
            raise BadInput(
                f"Limit {limit.name} has key={limit.key!r}, and {getattr(fn, '__name__', fn)} has "
                f"no such parameter. Its parameters: {', '.join(names) or 'none'}.\n"
                "    right: one of those, or a function such as key=lambda order: order.account"
            )


def terms_of(
    limit: Limit,
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    skip: int = 0,
) -> Terms:
    """The limit with the key of this call. It raises whatever a key's function raises."""
    if limit.key is None:
        return Terms(limit.name, "", limit.numbers)
    bound = _signature(fn, skip).bind(*args, **kwargs)
    if callable(limit.key):
        value = _call_key(limit.name, limit.key, bound, args, kwargs)
    else:
        bound.apply_defaults()
        named = {**bound.kwargs, **bound.arguments}
        if limit.key not in named:
            raise BadInput(f"Limit {limit.name} has key={limit.key!r}, which the call lacks.")
        value = named[limit.key]
    return Terms(limit.name, key_text(limit, value), limit.numbers)


def key_text(limit: Limit, value: Any) -> str:
    """A key as text that is the same in every process. Raises `Unserializable`."""
    encoded = encode(value, f"The key of limit {limit.name}")
    plain = to_plain(encoded)
    text = plain if isinstance(plain, str) else json.dumps(plain, sort_keys=True)
    if MASK in text:
        # Every secret is shown as the same stars, and each must still have its own allowance.
        return f"{text} {digest_key(json.dumps(encoded, sort_keys=True))}"
    return text


def _call_key(
    limit_name: str,
    key: Callable[..., Any],
    bound: inspect.BoundArguments,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Call it with the first of these spellings of the arguments that it can take."""
    without_defaults = bound.args, bound.kwargs
    bound.apply_defaults()
    signature = _signature(key, 0)
    spellings = [
        (bound.args, bound.kwargs),
        without_defaults,
        ((), bound.arguments),
        (args, kwargs),
    ]
    if signature.parameters.keys() <= bound.arguments.keys() and not _has_stars(signature):
        spellings.insert(0, ((), {name: bound.arguments[name] for name in signature.parameters}))
    for positional, named in spellings:
        try:
            signature.bind(*positional, **named)
        except TypeError:
            continue
        return key(*positional, **named)
    raise BadInput(
        f"The key of limit {limit_name} is a function of ({', '.join(signature.parameters)}), and "
        f"the call's arguments are ({', '.join(bound.arguments)}). Have it take some of those by "
        "their names, or all of them in order."
    )


def _has_stars(signature: inspect.Signature) -> bool:
    stars = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return any(parameter.kind in stars for parameter in signature.parameters.values())


def _signature(fn: Callable[..., Any], skip: int) -> inspect.Signature:
    try:
        signature = inspect.signature(fn)
    except ValueError:  # Some built-in functions have none.
        return inspect.signature(lambda *args, **kwargs: None)
    return signature.replace(parameters=[*signature.parameters.values()][skip:])


def _read_rate(rate: object) -> tuple[int, float]:
    text = rate.lstrip("\ufeff").strip() if isinstance(rate, str) else ""
    match = re.fullmatch(r"([0-9]{1,12})\s*(?:/|\sper\s)\s*(\S.*)", text, re.IGNORECASE)
    if match is None or not int(match[1]) or not match[2][-1].isalpha():
        raise BadInput(f"rate={rate!r} cannot be read. {_RATE_FORMS}")
    try:
        period = to_seconds(f"1 {match[2]}" if match[2][0].isalpha() else match[2])
    except BadInput as error:
        raise BadInput(f"rate={rate!r} cannot be read. {_RATE_FORMS} {error}") from None
    if not period:
        raise BadInput(f"rate={rate!r} has a window of no length. {_RATE_FORMS}")
    return int(match[1]), period
