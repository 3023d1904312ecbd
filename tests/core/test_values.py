"""The value codec: what comes back, and what is refused."""

import collections
import enum
import functools
import json
import math
import re
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Generic, List, Literal, NamedTuple, Optional, TypeVar  # noqa: UP035
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    SecretBytes,
    SecretStr,
    field_validator,
)
from pydantic.dataclasses import dataclass as checked_dataclass

from torpor.model.errors import BadInput, UnknownClass, Unserializable
from torpor.model.values import (
    MAX_BYTES,
    check,
    decode,
    decode_or_plain,
    encode,
    to_plain,
)

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)
    ODD = object()


class Level(enum.IntEnum):
    LOW = 1


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclass(frozen=True, slots=True)
class Money:
    amount: Any
    currency: str = "EUR"


@dataclass
class Invoice:
    net: int
    rate: InitVar[int]
    tax: int = field(init=False)
    paid_at: datetime = field(init=False, compare=False, repr=False)

    def __post_init__(self, rate):
        self.net *= 100
        self.tax = self.net * rate // 100
        self.memo = f"at {rate}%"

    @functools.cached_property
    def handle(self):
        return object()


@dataclass
class Box(Generic[T]):
    item: T


class Customer(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)
    name: str = Field(alias="fullName")
    id: UUID = Field(default_factory=uuid4)
    hidden: int = Field(0, exclude=True)
    _visits: int = PrivateAttr(0)

    @field_validator("name")
    @classmethod
    def greet(cls, name):
        return f"Dear {name}"


class Service(BaseModel):
    url: HttpUrl
    hosts: dict[str, list[IPv4Address]]
    pattern: re.Pattern
    key: SecretStr
    since: datetime


@checked_dataclass
class Link:
    url: HttpUrl


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tags(RootModel[list[str]]):
    pass


class Holder(BaseModel):
    item: Any

    def model_post_init(self, context):
        pass


SERVICE = Service(
    url="https://example.com/a",
    hosts={"a": ["10.0.0.1"]},
    pattern="a+",
    key="hunter2",
    since="2026-01-01T10:00:00+02:00",
)


def stored(value):
    """As it comes out of a store, having passed through JavaScript."""

    def js_object(pairs):
        return dict(
            sorted(pairs, key=lambda p: int(p[0]) if re.fullmatch("[0-9]+", p[0]) else 1e99)
        )

    def js_number(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    text = json.dumps(encode(value), allow_nan=False)
    return json.loads(text, object_pairs_hook=js_object, parse_int=js_number, parse_float=js_number)


def shape(value):
    """Differs where types or order differ, though the values be equal."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(shape(item)) for item in value)
    if isinstance(value, dict):
        return type(value), shape(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [shape(item) for item in value]
    if isinstance(value, Money | Holder):
        return type(value), shape(value.amount if isinstance(value, Money) else value.item)
    return type(value), hex(value) if type(value) is int else repr(value)


@pytest.mark.parametrize(
    "value",
    [
        None, True, 0, 2**53, -(2**53) - 1, 10**5000, 19.99, 1.0, -0.0, 1e300, math.inf,
        "", "é\0", "\ud800", "\ud83d\ude00", {"\ud800": 1}, b"\xff", bytearray(b"a"),
        (), (1, [2, (3,)]), {1, "a"}, frozenset({(1, 2)}), {"b": 1, "a": 2}, {"2": 0, "1": 0},
        {1: "a", (1, 2): None, None: 1, "1": 2}, {"$": "tuple", "v": [1]},
        datetime(2026, 1, 2, 3, 4, 5, 6), datetime(2026, 1, 1, tzinfo=UTC),
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        datetime(2026, 3, 29, 2, 30, tzinfo=ZoneInfo("Europe/Paris")),
        datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=-5), "E[S]T (x)*")),
        date.min, time(1, 2, tzinfo=ZoneInfo("Asia/Tokyo")), time(1, fold=1),
        timedelta.max, timedelta.min, timedelta(microseconds=-1), timedelta(seconds=100),
        Decimal("19.90"), UUID(int=5), Path("/a/\udcff"), PurePosixPath("a"),
        PureWindowsPath("C:/"), Colour.RED,
        Colour.PAIR, Colour.ODD, Level.LOW, Access(0), Access(3), Access(9), Access(8),
        Point(1, (2,)), Money(Decimal(1)), {Money(1): Point(1)}, Box[int](1), Tags(["a"]),
        Page[Money](items=[Money(1)]), Page[list[int] | None](items=[None]),
        Page[Optional[int]](items=[1]), Page[List[int]](items=[]),  # noqa: UP006, UP045
        Page[Page[int]](items=[{"items": [1]}]), Page[Literal["a"]](items=["a"]),
        Holder(item={1: (2,)}), Link("https://example.com"), SecretBytes(b"\xff"),
    ],
    ids=lambda value: type(value).__name__,
)  # fmt: skip
def test_value_comes_back_equal_and_of_the_same_type(value):
    data = stored(value)
    check(data)
    json.dumps(to_plain(data), allow_nan=False, ensure_ascii=False).encode()
    for back in (decode(data), decode_or_plain(data)):
        assert back == value
        assert shape(back) == shape(value)


keys = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.binary(max_size=5),
    st.text("a1é\0\ud83d" + "\ude00", max_size=5), st.sampled_from(["$", "v", "1", "0"]),
    st.datetimes(timezones=st.sampled_from([None, UTC, ZoneInfo("Europe/Paris")])),
    st.dates(), st.times(), st.timedeltas(), st.uuids(), st.decimals(allow_nan=False),
    st.sampled_from(Colour),
)  # fmt: skip
values = st.recursive(
    keys,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.sets(keys, max_size=3),
        st.dictionaries(keys, inner, max_size=3),
        inner.map(Point),
        inner.map(Money),
        inner.map(lambda item: Holder(item=item)),
    ),
    max_leaves=8,
)


@given(values)
def test_any_nesting_comes_back(value):
    data = stored(value)
    check(data)
    assert shape(decode(data)) == shape(value)


def test_plain_json_is_stored_as_a_copy_of_itself():
    value = {"a": [1, 2.5, None, True, {"b": "é"}], "$ref": "x"}
    data = encode(value)
    assert data == value
    assert data["a"] is not value["a"]
    assert decode(data)["a"] is not data["a"]


def test_stored_form_does_not_change():
    value = (2**60, 1.0, b"a", {1: {2}}, timedelta(seconds=1.5), Level.LOW, Money(1))
    assert json.dumps(encode(value), separators=(",", ":")).replace(__name__, "m") == (
        '{"$":"tuple","v":[{"$":"int","v":"0x1000000000000000"},{"$":"float","v":"1.0"},'
        '{"$":"bytes","v":"YQ=="},{"$":"dict","v":[[1,{"$":"set","v":[2]}]]},'
        '{"$":"timedelta","v":"1.5"},{"$":"enum","c":"m:Level","n":"LOW","v":1},'
        '{"$":"dataclass","c":"m:Money","v":{"amount":1,"currency":"EUR"}}]}'
    )


def test_dataclass_is_not_initialised_again():
    invoice = Invoice(2, rate=10)
    assert invoice.handle
    assert vars(decode(stored(invoice))) == {"net": 200, "tax": 20, "memo": "at 10%"}


def test_model_is_not_validated_again_and_keeps_all_its_state():
    customer = Customer(fullName="Ada", hidden=3, note=(1,))
    customer._visits = 2
    back = decode(stored(customer))
    assert back == customer
    assert (back.name, back.hidden, back.note, back._visits) == ("Dear Ada", 3, (1,), 2)
    assert back.model_fields_set == {"name", "hidden", "note"}


def test_model_keeps_fields_of_pydantic_types():
    back = decode(stored(SERVICE))
    assert back == SERVICE
    assert back.since.utcoffset() == timedelta(hours=2)


class Name(str):
    pass


class Seasons(tzinfo):
    def utcoffset(self, when):
        return when and timedelta(hours=when.month // 6)


@dataclass
class Settings(dict):
    name: str


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (object(), "is a value of type object, which cannot be stored"),
        ({"a": [0, Money(1j)]}, r"type complex at \['a'\]\[1\].amount"),
        (collections.OrderedDict(), "collections.OrderedDict.*plain dict"),
        (collections.defaultdict(list), "defaultdict"),
        (collections.Counter(), "Counter"),
        (Settings("a"), "Settings"),
        ({Name("a"): 1}, "Name.*plain str"),
        (Holder(item=[Name("a")]), r"Name at .item\[0\]"),
        (Holder(item=IPv4Address(1)), "IPv4Address"),
        (iter([]), "Convert it to a list"),
        (Money, "type type"),
        (time(1, tzinfo=Seasons()), "zone, a Seasons, has no offset"),
    ],
)
def test_what_would_change_is_refused(value, message):
    with pytest.raises(Unserializable, match=f"^The result of step charge .*{message}"):
        encode(value, "The result of step charge")


@pytest.mark.parametrize(("character", "width"), [("a", 1), ("é", 2), ("\0", 6)])
def test_size_limit_is_exact(character, width):
    count, rest = divmod(MAX_BYTES - 2, width)
    text = character * count + "a" * rest
    check(encode(text))
    with pytest.raises(Unserializable, match="2,097,153 bytes.*2,097,152"):
        encode(text + "a")
    with pytest.raises(BadInput, match="2,097,153 bytes"):
        check(text + "a")


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}, Money])
def test_depth_limit_is_exact(wrap):
    value = functools.reduce(lambda inner, _: wrap(inner), range(100), 1.0)
    data = json.loads(json.dumps(encode(value)))
    check(data)
    assert decode(data) == value
    with pytest.raises(Unserializable, match="100 levels"):
        encode(wrap(value))
    with pytest.raises(BadInput, match="100 levels"):
        check([data])


def test_endless_values_are_refused():
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(Unserializable, match="contains itself"):
        encode(cycle)
    with pytest.raises(Unserializable, match="2,097,152"):
        encode(functools.reduce(lambda inner, _: [inner] * 1000, range(10), 0))


def test_plain_form_is_ordinary_json_with_secrets_masked():
    value = [SERVICE, Tags(["a"]), Point(1.0), {1: Level.LOW}, timedelta(1, 90), math.nan, 2**64]
    assert to_plain(stored(value)) == [
        {
            "url": "https://example.com/a",
            "hosts": {"a": ["10.0.0.1"]},
            "pattern": "a+",
            "key": "**********",
            "since": "2026-01-01T10:00:00+02:00",
        },
        ["a"], [1.0, 0], {"1": 1}, "P1DT1M30S", "NaN", 2**64,
    ]  # fmt: skip


def test_zone_that_this_machine_lacks_is_named():
    data = {"$": "datetime", "v": "2026-01-01T00:00:00+01:00[Mars/Olympus]"}
    with pytest.raises(UnknownClass, match="Mars/Olympus.*tzdata"):
        decode(data)
    assert decode_or_plain(data) == datetime(2025, 12, 31, 23, tzinfo=UTC)
