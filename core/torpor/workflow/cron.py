"""Reads a cron expression as people write it, and rewrites it in the one form that cronsim reads.

That form is Unix cron's five fields, or six with the seconds first. It is what a schedule stores,
so an expression that is already in it must come out unchanged.

AWS and Quartz put a `?` in one of the two day fields, and its place tells them apart:

    AWS               minute hour day month weekday year
    Quartz     second minute hour day month weekday [year]

Both count weekdays from 1 for Sunday. Spring has Quartz's six fields, but counts from 1 for Monday.
"""

import re
from typing import NamedTuple

from torpor.model.errors import BadInput
from torpor.model.times import to_datetime

_LONGEST = 4000
_NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_UNIX_FIELDS = (
    'Its fields are minute, hour, day of month, month and day of week, as in "0 9 * * MON-FRI".'
)
_RANGE = r"(?P<first>\w+)-(?P<last>\w+)(?:/(?P<step>0*[1-9][0-9]*))?"
_WEEKDAY_NUMBER = r"(?<![#/0-9])[0-9]+"
"""A number that is a day, and not a step or the n of "#n"."""


class _Field(NamedTuple):
    values: range
    names: tuple[str, ...] = ()

    def number(self, text: str) -> int | None:
        if text in self.names:
            return self.values[self.names.index(text)]
        return int(text) if text.isdigit() else None


_MONTH = _Field(
    range(1, 13),
    ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"),
)
_WEEKDAY = _Field(range(7), ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"))
_FIELDS = (
    _Field(range(60)),
    _Field(range(60)),
    _Field(range(24)),
    _Field(range(1, 32)),
    _MONTH,
    _WEEKDAY,
)


class _Unreadable(Exception):
    """The argument says why."""


def check_cron(cron: object) -> str:
    """The expression in the form that is stored. Raises BadInput, naming the dialect it is in."""
    from cronsim import CronSim, CronSimError

    if not isinstance(cron, str):
        raise BadInput(f'The cron must be text, such as "0 9 * * *", and is {cron!r:.80}.')
    if len(cron) > _LONGEST:
        raise BadInput(f"A cron expression has up to {_LONGEST:,} characters, not {len(cron):,}.")
    typed = " ".join(cron.lstrip("\ufeff").split())
    text = re.sub(" ?, ?", ",", typed.upper())
    if wrapped := re.fullmatch(r"CRON ?\((.*)\)", text):
        text = wrapped[1]
    fields = _NICKNAMES.get(text, text).split()
    dialect = "AWS" if wrapped else _dialect(fields)
    try:
        plain = " ".join(_rewrite(fields, dialect))
        CronSim(plain, to_datetime(0))
    except (CronSimError, _Unreadable) as error:
        if dialect is None:
            message = f'Cannot read the cron expression "{typed}": {error}. {_UNIX_FIELDS}'
        else:
            message = f'Cannot read the {dialect} cron expression "{typed}": {error}.'
        raise BadInput(message) from None
    return plain


def _dialect(fields: list[str]) -> str | None:
    if len(fields) == 7:
        return "Quartz"
    if len(fields) != 6:
        return None
    if "?" in (fields[2], fields[4]) or re.match("[0-9]{4}", fields[5]):
        return "AWS"
    return "Quartz" if "?" in (fields[3], fields[5]) else None


def _rewrite(fields: list[str], dialect: str | None) -> list[str]:
    if dialect is not None:
        fields = _from_dialect(fields, dialect)
    if len(fields) not in (5, 6):
        return fields
    *clock, day, month, weekday = fields
    fields = [*clock, "*" if day == "?" else day, month, "*" if weekday == "?" else weekday]
    return [
        ",".join(_unwrap(term, field) for term in text.split(","))
        for text, field in zip(fields, _FIELDS[-len(fields) :], strict=True)
    ]


def _from_dialect(fields: list[str], dialect: str) -> list[str]:
    """The fields without the year, and with the weekdays as Unix cron counts them."""
    if dialect == "AWS" and len(fields) != 6:
        raise _Unreadable("it needs six fields: minute, hour, day, month, day of week and year")
    has_year = dialect == "AWS" or len(fields) == 7
    *clock, day, month, weekday = fields[:-1] if has_year else fields
    if has_year and fields[-1] != "*":
        raise _Unreadable("a schedule cannot be limited to some years, so the year must be *")
    if not {day, weekday} & {"?", "*"}:
        raise _Unreadable("either the day of month or the day of week must be ?")
    if re.search("[0-9]W|L-", day):
        raise _Unreadable(f"the day {day} is not supported, though L and LW are")
    if not has_year and (weekday == "L" or re.search(_WEEKDAY_NUMBER, weekday)):
        raise _Unreadable(
            "day 1 of the week is Sunday in Quartz, but Monday in Spring, which has the same six "
            "fields. Name the days, as in MON-FRI, or add a year of * for Quartz's meaning"
        )
    return [*clock, day, month, ",".join(map(_from_sunday_one, weekday.split(",")))]


def _from_sunday_one(term: str) -> str:
    def shift(number: re.Match[str]) -> str:
        if not 1 <= int(number[0]) <= 7:
            raise _Unreadable("the days of the week are 1 for Sunday to 7 for Saturday")
        return str(int(number[0]) - 1)

    if term == "L":
        return "SAT"
    term = re.sub(_WEEKDAY_NUMBER, shift, term)
    if term.endswith("L") and term[:-1] in _WEEKDAY.names:
        return f"{_WEEKDAY.number(term[:-1])}L"
    # "MON/2" stops at Saturday. Unix cron would go on to 7, which is Sunday again.
    return re.sub(r"^(\w+)/", r"\1-SAT/", term)


def _unwrap(term: str, field: _Field) -> str:
    """Spells out a range that passes the field's end: the hours 22-2 are 22,23,0,1,2."""
    found = re.fullmatch(_RANGE, term, re.ASCII)
    if found is None:
        return term
    first = field.number(found["first"])
    last = field.number(found["last"])
    if first is None or last is None or first <= last:
        return term
    if field is _WEEKDAY and first == 7:
        return f"0{term.removeprefix(found['first'])}"
    if first not in field.values or last not in field.values:
        return term
    values = [*range(first, field.values.stop), *range(field.values.start, last + 1)]
    return ",".join(map(str, values[:: int(found["step"] or 1)]))
