"""A run's input, and payloads: bound, converted once, stored and compared."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Protocol, TypedDict
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, SecretStr, create_model

from torpor.model.calls import Parameter
from torpor.model.duration import Duration
from torpor.model.errors import BadInput, Unserializable
from torpor.model.values import encode
from torpor.workflow.inputs import (
    Inputs,
    accept_unseen,
    checkable,
    fit,
    input_digest,
    plain_input,
    same_input,
    unpack,
)

if TYPE_CHECKING:
    from nowhere import Context

MINUTE = timedelta(minutes=1)
Doubled = Annotated[int, AfterValidator(lambda n: n * 2)]


class Order(BaseModel):
    count: int = Field(gt=0)
    id: UUID = Field(default_factory=uuid4)
    note: str = Field("", alias="Note")


class Strict(BaseModel, strict=True):
    day: date


@dataclass
class Job:
    name: str
    id: UUID = field(default_factory=uuid4)


class Address(TypedDict):
    zip: int


class Pair(NamedTuple):
    a: int


class Named(Protocol):
    name: str


async def countdown(ctx: Context, count: int, delay: Duration = "1m", url: str | None = None): ...


COUNTDOWN = Inputs(countdown)


def taking(annotation):
    async def flow(ctx, x): ...

    flow.__annotations__ = {"x": annotation}
    return Inputs(flow)


def saved(stored):
    return json.loads(json.dumps(stored))


def received(inputs, stored):
    return inputs.arguments(saved(stored))[0]


def unseen(*args, text=None, known=True, of=COUNTDOWN, **kwargs):
    parameters = of.parameters() if known else None
    named = {name: encode(value) for name, value in kwargs.items()}
    return accept_unseen("countdown", parameters, [*map(encode, args)], named, text or {})


def test_parameters_are_described_for_processes_without_the_code():
    assert COUNTDOWN.parameters() == [
        Parameter("count", "either", "int", True),
        Parameter("delay", "either", "duration", False),
        Parameter("url", "either", "str?", False),
    ]


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        (int, "3", 3), (float, 3, 3.0), (Duration, 60, MINUTE), (Duration | None, None, None),
        (list[Duration], ["1m"], [MINUTE]), (timedelta, "1m", MINUTE), (Doubled, 2, 4),
        (tuple[int, ...], ["1"], (1,)), (Pair, ["1"], Pair(1)), (Any, {"$": 1}, {"$": 1}),
        (list[Address] | None, [{"zip": "1"}], [{"zip": 1}]), (Named, Pair(1), Pair(1)),
        (Strict, {"day": "2026-01-02"}, Strict(day=date(2026, 1, 2))),
        (HttpUrl, "https://example.com", HttpUrl("https://example.com")),
        (HttpUrl, HttpUrl("https://example.com"), HttpUrl("https://example.com")),
        ("list[Mystery]", (1,), [1]), ("nowhere.Thing", 1, 1),
    ],
)  # fmt: skip
def test_argument_arrives_converted(annotation, given, expected):
    inputs = taking(annotation)
    assert repr(received(inputs, inputs.accept([given], {}))) == repr([expected])


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (str, "01234", "01234"), (str, " [1] ", " [1] "), (str | None, "null", "null"),
        (int, " 007 ", 7), (int, "-3", -3), (int | None, "None", None), (float, "2", 2.0),
        (bool, "False", False), (bool, "yes", True), (Duration, "60", MINUTE),
        (Duration | None, "null", None), (Decimal, "19.90", Decimal("19.90")),
        (date, "2026-01-02 ", date(2026, 1, 2)), (list[int], "[1, 2]", [1, 2]),
        (Literal["1", 2], "1", "1"), (Literal["1", 2], "2", 2), (int | str, "01", "01"),
        (Any, "1.5", 1.5), (Any, '{"$": 1}', {"$": 1}), (Any, "NaN", "NaN"), (Any, "01", "01"),
    ],
)  # fmt: skip
def test_text_is_read_by_the_annotation(annotation, text, expected):
    inputs = taking(annotation)
    for stored in (
        inputs.accept([], {}, {"x": text}),
        unseen(text={"x": text}, of=inputs),
        unseen(text={"x": text}, known=False),
    ):
        assert repr(received(inputs, stored)) == repr([expected])


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([], {}, "Workflow countdown is missing the argument count. It takes count: int, delay"),
        ([], {"cuont": 1}, "no parameter 'cuont'. Did you mean count?"),
        ([1], {"count": 1}, "argument count twice"),
        ([1, 2, "u", 4], {}, "takes 3 arguments by position, and got 4"),
        (["many"], {}, "count of workflow countdown does not fit: expected int, and got 'many'"),
        ([1.5], {}, "fractional"),
        ([1, "1mo"], {}, "delay of workflow countdown.*no fixed length"),
        ([1], {"url": 5}, r"expected str \| None, and got 5"),
    ],
)
def test_bad_arguments_are_refused_with_or_without_the_code(args, kwargs, message):
    with pytest.raises(BadInput, match=message):
        COUNTDOWN.accept(args, kwargs)
    with pytest.raises(BadInput, match=message):
        unseen(*args, **kwargs)
    with pytest.raises(BadInput, match=message):
        COUNTDOWN.settle(unseen(*args, **kwargs, known=False))


def test_input_that_cannot_be_stored_is_refused():
    async def flow(ctx, a, b): ...

    with pytest.raises(Unserializable, match="argument b of workflow flow is a value of type"):
        Inputs(flow).accept([1, object()], {})
    with pytest.raises(Unserializable, match="input of workflow flow is 3,000,015 bytes"):
        Inputs(flow).accept(["a" * 1_500_000] * 2, {})


def test_every_kind_of_parameter_is_bound():
    nothing = object()

    async def flow(ctx, a: int, /, b=nothing, *rest: int, c: int = None, **more: Duration): ...  # noqa: RUF013

    inputs = Inputs(flow)
    expected = [1, 2, 3, 4], {"c": None, "wait": MINUTE}
    assert inputs.arguments(inputs.accept([1, 2, "3", 4], {"wait": 60})) == expected
    for known in (True, False):
        assert inputs.arguments(unseen(1, 2, "3", 4, wait=60, of=inputs, known=known)) == expected
    assert inputs.arguments(inputs.accept([], {"a": 1})) == ([1, nothing], {"c": None})


def test_replays_get_fresh_and_equal_arguments():
    inputs = taking(Order)
    stored = inputs.accept([{"count": 1}], {})
    first, second = received(inputs, stored), received(inputs, stored)
    assert first == second
    assert first[0] is not second[0]
    assert inputs.settle(stored) is stored


def test_local_class_is_an_argument():
    @dataclass
    class Local:
        n: int

    async def flow(ctx, x: Local):
        return Local(x.n)

    assert received(Inputs(flow), Inputs(flow).accept([{"n": "1"}], {})) == [Local(1)]
    with pytest.raises(Unserializable, match="inside a function"):
        taking(Any).accept([Local(1)], {})


def test_senders_own_class_is_checked_against_the_workflows():
    theirs = create_model("Order", __module__="client", count=(Any, ...), note=(str, ...))
    inputs = taking(Order)
    (order,) = received(inputs, inputs.accept_encoded([encode(theirs(count="2", note="n"))], {}))
    assert (type(order), order.count, order.note) == (Order, 2, "n")
    with pytest.raises(BadInput, match="count: Input should be greater than 0"):
        inputs.accept_encoded([encode(theirs(count=0, note=""))], {})


def test_sleeping_run_survives_a_new_parameter_and_keeps_its_defaults():
    async def later(ctx, count: int, extra: Duration = "2m", delay: Duration = 1, url=None): ...

    assert received(Inputs(later), COUNTDOWN.accept([3], {})) == [3, 2 * MINUTE, MINUTE, None]


def test_stored_input_that_no_longer_fits_is_refused():
    with pytest.raises(BadInput, match="no parameter 'count'"):
        taking(int).arguments(COUNTDOWN.accept([3], {}))
    stored = taking(str).accept(["abc"], {})
    for annotation in (int, Order, list[int] | None):
        with pytest.raises(BadInput, match="does not fit"):
            taking(annotation).arguments(stored)


def test_same_input_however_it_is_spelled():
    converted = [
        COUNTDOWN.accept([3], {}),
        COUNTDOWN.accept(["3", "60s", None], {}),
        COUNTDOWN.accept([], {"delay": MINUTE}, {"count": "3"}),
        COUNTDOWN.accept_encoded([3], {"delay": encode(MINUTE)}),
        COUNTDOWN.settle(unseen(3, known=False)),
        unseen(3, 60, None),
    ]
    assert len({input_digest(stored) for stored in converted}) == 1
    spellings = [unseen(3), unseen(3, "60s", known=False), unseen(text={"count": "3"}, known=False)]
    others = [COUNTDOWN.accept([4], {}), unseen(3, "2m"), unseen(3, 60, "u", known=False)]
    for stored in map(saved, converted[:-1]):
        for same in converted + spellings:
            assert same_input(stored, same)
            assert same_input(same, stored)
        for other in others:
            assert not same_input(stored, other)
            assert not same_input(other, stored)


def test_same_input_ignores_generated_defaults():
    inputs = taking(Order)
    a, b = inputs.accept([{"count": 1}], {}), inputs.accept([Order(count=1)], {})
    assert input_digest(a) == input_digest(b) != input_digest(inputs.accept([{"count": 2}], {}))
    assert same_input(b, unseen({"count": 1}, of=inputs))
    assert same_input(unseen(Order(count=1), of=inputs), unseen(Order(count=1), of=inputs))
    jobs = taking(Job)
    assert same_input(jobs.accept([{"name": "a"}], {}), jobs.accept([{"name": "a"}], {}))


def test_inputs_that_only_look_alike_differ():
    anything, doubled = taking(Any), taking(Doubled)
    assert not same_input(anything.accept([1], {}), unseen("1", of=anything))
    assert not same_input(anything.accept([1], {}), anything.accept([True], {}))
    assert not same_input(doubled.accept([1], {}), doubled.accept([2], {}))
    assert not same_input(COUNTDOWN.accept([3, "2m"], {}), unseen(3))


def test_input_is_shown_as_plain_json():
    assert plain_input(COUNTDOWN.accept([3], {})) == {"count": 3, "delay": "PT1M", "url": None}
    assert plain_input(taking(SecretStr).accept(["hunter2"], {})) == {"x": "**********"}


@pytest.mark.parametrize(
    ("as_type", "payload", "expected"),
    [
        (Any, (1,), (1,)), (int, "1", 1), (Doubled, 1, 2), (Duration, "1m", MINUTE),
        (None, None, None), (Pair, [1], Pair(1)), (dict[str, int], {"$raw": 1}, {"$raw": 1}),
        (HttpUrl, "https://example.com", HttpUrl("https://example.com")),
        (Address, {"zip": "1"}, {"zip": 1}), (Literal["a"] | None, "a", "a"),
    ],
)  # fmt: skip
def test_payload_is_converted_once(as_type, payload, expected):
    checkable(as_type)
    assert repr(unpack(saved(fit(encode(payload), as_type)), as_type)) == repr(expected)


def test_payload_that_does_not_fit_is_bad_input():
    with pytest.raises(BadInput, match="count: Field required"):
        fit({}, Order)
    with pytest.raises(BadInput, match="ZeroDivisionError"):
        fit(0, Annotated[int, AfterValidator(lambda n: 1 / n)])
    with pytest.raises(BadInput, match="expected Order"):
        unpack(fit("a", str), Order)


@pytest.mark.parametrize(
    "as_type", [5, "int", [int], len, Order(count=1), json.JSONDecoder, MINUTE]
)
def test_what_is_not_a_checkable_type_is_refused_at_once(as_type):
    with pytest.raises(TypeError, match="as_type must be a type"):
        checkable(as_type)
