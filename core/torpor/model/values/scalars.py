"""The values without parts that JSON lacks: how each is written, read and shown."""

import binascii
import contextlib
import math
import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Any, NamedTuple

from torpor.model.errors import UnknownClass
from torpor.model.values.classes import is_instance

MASK = "**********"


class Scalar(NamedTuple):
    """`write` gives the tag's "v", `read` takes it back, and `show` makes plain JSON of it."""

    module: str
    names: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]
    show: Callable[[Any], Any] = lambda written: written


class Unwritable(Exception):
    """A value that cannot be stored.

    The arguments are what it is, a remedy, and then the path to it, from the inside outwards.
    """


def _to_base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _from_base64(text: str) -> bytes:
    return binascii.a2b_base64(text, strict_mode=True)


def _read_str(text: str) -> str:
    return _from_base64(text).decode("utf-8", "surrogatepass")


def _show_int(text: str) -> int | str:
    # Python refuses to print an integer of more than 4,300 digits.
    return int(text, 16) if len(text) < 3500 else text


def _show_float(text: str) -> float | str:
    number = float(text)
    if math.isfinite(number):
        return number
    return {"inf": "Infinity", "-inf": "-Infinity"}.get(text, "NaN")


def _show_bytes(text: str) -> str:
    return _from_base64(text).decode("utf-8", "backslashreplace")


def _read_timedelta(text: str) -> timedelta:
    seconds, _, fraction = text.partition(".")
    micros = int(fraction[:6].ljust(6, "0"))
    return timedelta(0, int(seconds), -micros if text.startswith("-") else micros)


def _write_timedelta(value: timedelta) -> str:
    micros = value // timedelta.resolution
    seconds, fraction = divmod(abs(micros), 1_000_000)
    return f"{'-' * (micros < 0)}{seconds}.{fraction:06}".rstrip("0").rstrip(".")


def _show_timedelta(text: str) -> str:
    whole, point, fraction = text.lstrip("-").partition(".")
    minutes, seconds = divmod(int(whole), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    clock = f"{hours}H" * bool(hours) + f"{minutes}M" * bool(minutes)
    if seconds or fraction or not (days or clock):
        clock += f"{seconds}{point}{fraction}S"
    return "-" * text.startswith("-") + "P" + f"{days}D" * bool(days) + f"T{clock}" * bool(clock)


def has_foreign_zone(value: datetime | time) -> bool:
    """Whether its zone changes its offset and is not a ZoneInfo, as dateutil's and pytz's do."""
    zone: Any = value.tzinfo
    if zone is None or type(zone) is timezone or _zone_key(zone):
        return False
    return zone.utcoffset(None) is None


def _zone_key(zone: Any) -> str | None:
    return zone.key if is_instance(zone, "zoneinfo", "ZoneInfo") else None


def _standard_zone(value: datetime | time) -> tzinfo:
    """The ZoneInfo that a foreign zone stands for, or else the offset that it has at this time."""
    from zoneinfo import ZoneInfo

    # pytz is left out on purpose: its arithmetic keeps the offset, as a fixed zone's does.
    file = str(getattr(value.tzinfo, "_filename", ""))
    key = getattr(value.tzinfo, "key", None) or file.rpartition("zoneinfo/")[2]
    offset = value.utcoffset()
    with contextlib.suppress(LookupError, ValueError, TypeError, OSError):
        if value.replace(tzinfo=ZoneInfo(key)).utcoffset() == offset:
            return ZoneInfo(key)
    if offset is None:
        raise Unwritable(
            f"a {type(value).__name__} whose zone, a {type(value.tzinfo).__name__}, has no offset",
            "Use a zoneinfo.ZoneInfo.",
        )
    try:
        name = value.tzname()
    except NotImplementedError:
        name = None
    return timezone(offset, name) if name else timezone(offset)


def _write_clock(value: datetime | time) -> str:
    """ISO 8601, then any of "[Zone/Key]", "(name of the offset)" and "*" for the second fold."""
    if has_foreign_zone(value):
        value = value.replace(tzinfo=_standard_zone(value))
    text = value.isoformat()
    if value.tzinfo is not None and value.tzinfo is not UTC:
        text += _zone_name(value.tzinfo)
    return text + "*" * value.fold


def _zone_name(zone: tzinfo) -> str:
    """Empty if its offset says all."""
    if isinstance(zone, timezone):
        name = zone.tzname(None)
        return "" if name == timezone(zone.utcoffset(None)).tzname(None) else f"({name})"
    key = _zone_key(zone)
    return f"[{key}]" if key else ""


def _iso_part(text: str) -> str:
    return text.partition("(")[0].partition("[")[0].removesuffix("*")


def _read_clock(cls: type[datetime] | type[time], text: str) -> datetime | time:
    iso = _iso_part(text)
    value = cls.fromisoformat(iso)
    rest = text[len(iso) :]
    if rest.endswith("*"):
        value = value.replace(fold=1)
        rest = rest[:-1]
    if not rest:
        return value
    if rest[0] + rest[-1] == "()" and (offset := value.utcoffset()) is not None:
        return value.replace(tzinfo=timezone(offset, rest[1:-1]))
    if rest[0] + rest[-1] != "[]":
        raise ValueError("bad time zone")
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return value.replace(tzinfo=ZoneInfo(rest[1:-1]))
    except ZoneInfoNotFoundError:
        raise UnknownClass(
            f"A stored time is in the zone {rest[1:-1]!r}, which this machine does not have. "
            "Install or update the tzdata package."
        ) from None


def _made_by(module: str, name: str) -> Callable[[Any], Any]:
    return lambda written: getattr(sys.modules.get(module) or __import__(module), name)(written)


SCALARS = {
    "str": Scalar(
        "builtins",
        "str",
        lambda text: _to_base64(text.encode("utf-8", "surrogatepass")),
        _read_str,
        lambda text: _read_str(text).encode("utf-8", "backslashreplace").decode(),
    ),
    "int": Scalar("builtins", "int", hex, lambda text: int(text, 16), _show_int),
    "float": Scalar("builtins", "float", repr, float, _show_float),
    "bytes": Scalar("builtins", "bytes", _to_base64, _from_base64, _show_bytes),
    "bytearray": Scalar(
        "builtins", "bytearray", _to_base64, lambda text: bytearray(_from_base64(text)), _show_bytes
    ),
    "datetime": Scalar(
        "datetime", "datetime", _write_clock, lambda text: _read_clock(datetime, text), _iso_part
    ),
    "time": Scalar("datetime", "time", _write_clock, lambda t: _read_clock(time, t), _iso_part),
    "date": Scalar("datetime", "date", date.isoformat, date.fromisoformat),
    "timedelta": Scalar(
        "datetime", "timedelta", _write_timedelta, _read_timedelta, _show_timedelta
    ),
    "decimal": Scalar("decimal", "Decimal", str, _made_by("decimal", "Decimal")),
    "uuid": Scalar("uuid", "UUID", str, _made_by("uuid", "UUID")),
    "path": Scalar("pathlib", "PosixPath WindowsPath", str, _made_by("pathlib", "Path")),
    "posixpath": Scalar("pathlib", "PurePosixPath", str, _made_by("pathlib", "PurePosixPath")),
    "windowspath": Scalar(
        "pathlib", "PureWindowsPath", str, _made_by("pathlib", "PureWindowsPath")
    ),
    "secret": Scalar(
        "pydantic.types",
        "SecretStr",
        lambda secret: secret.get_secret_value(),
        _made_by("pydantic", "SecretStr"),
        lambda _: MASK,
    ),
    "secretbytes": Scalar(
        "pydantic.types",
        "SecretBytes",
        lambda secret: _to_base64(secret.get_secret_value()),
        lambda text: _made_by("pydantic", "SecretBytes")(_from_base64(text)),
        lambda _: MASK,
    ),
}

_BY_NAME = {name: tag for tag, scalar in SCALARS.items() for name in scalar.names.split()}


def scalar_tag(cls: type) -> str | None:
    """The tag of exactly this class. A subclass has none: it would come back as its base."""
    tag = _BY_NAME.get(cls.__name__)
    if tag and getattr(sys.modules.get(SCALARS[tag].module), cls.__name__, None) is cls:
        return tag
    return None
