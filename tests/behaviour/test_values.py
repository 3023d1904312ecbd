"""Values and exceptions keep their types through the store, on the first pass and on replay."""

import asyncio
import enum
import math
import traceback
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest

from tests.behaviour.support import ONCE, Approval, CardDeclined, decline, echo, events, failure
from torpor import Fatal, Unserializable

LIMIT = 2 * 1024 * 1024


class Size(enum.Enum):
    SMALL = 1


class Point(NamedTuple):
    x: int
    y: float


class Invoice(pydantic.BaseModel):
    total: Decimal
    approvals: list[Approval]


@dataclass(frozen=True)
class Parcel:
    size: Size
    route: tuple[Point, ...]


VALUES = [
    [None, True, 0, -1, 19.99, 1.0, 1e300, "", [], {}],
    "é 漢字 🐻 \0 \ud800 \"'\\ \r\n",
    (1, (2, [3])),
    [{1}, frozenset({(1, 2)})],
    b"\0\xff",
    {1: "int", "1": "text", (1, 2): "tuple", None: "none"},
    {"z": 1, "a": 2, "": 3},
    {"$": "tuple", "v": [1]},
    [2**53 + 1, -(10**50)],
    [math.nan, math.inf, -0.0],
    datetime(2041, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    [datetime(2041, 1, 1), date(2041, 1, 1), time(9, 30), timedelta(days=-1, microseconds=1)],
    [Decimal("19.990"), UUID(int=7), Path("/tmp/a b")],
    {Parcel(Size.SMALL, (Point(1, 2.0),)): Size.SMALL},
    Invoice(total=Decimal("1.10"), approvals=[Approval("ann", 1)]),
]


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_step_result_keeps_its_value_and_type_on_every_pass(result_of):
    passes = []

    async def flow(ctx):
        values = await ctx.run(lambda: VALUES)
        passes.append(repr(values))
        await ctx.sleep("1h")
        return values

    # Equality would let 1 pass for 1.0, and would fail for NaN.
    assert repr(result_of(flow)) == repr(VALUES)
    assert set(passes) == {repr(VALUES)}


def test_arguments_signals_and_children_keep_values_too(app, begin):
    @app.workflow
    async def child(ctx, values):
        return values

    async def flow(ctx, values):
        signal = await ctx.wait_for_signal("values")
        return values, signal.payload, await ctx.call(child, values)

    _, run = begin(flow, VALUES)
    run.send_signal("values", VALUES)
    assert repr(run.result()) == repr((VALUES,) * 3)


def test_result_that_cannot_be_stored_fails_once_naming_the_step_and_the_type(begin):
    def open_file():
        return {"files": [memoryview(b"")]}

    async def flow(ctx):
        try:
            await ctx.run(open_file)
        except Unserializable as error:
            await ctx.sleep("1h")
            return str(error)

    _, run = begin(flow)
    assert "open_file" in run.result()
    assert "memoryview" in run.result()
    assert len(events(run, "attempted")) == 1


def test_workflow_result_that_cannot_be_stored_fails_the_run(begin):
    async def flow(ctx):
        return range(3)

    error = failure(begin(flow)[1])
    assert isinstance(error, Unserializable)
    assert "range" in str(error)


def test_value_of_exactly_the_limit_is_stored(result_of):
    # Quotes double in JSON, and again wherever a store keeps that JSON inside its own.
    text = '"' * (LIMIT // 2 - 1)

    async def flow(ctx):
        value = await ctx.run(lambda: text)
        await ctx.sleep("1h")
        return value == text

    assert result_of(flow)


def test_result_one_byte_past_the_limit_fails_once_with_the_step_size_and_limit(begin):
    def export():
        return "x" * (LIMIT - 1)

    async def flow(ctx):
        await ctx.run(export)

    _, run = begin(flow)
    error = failure(run)
    assert isinstance(error, Unserializable)
    for part in "export", f"{LIMIT + 1:,}", f"{LIMIT:,}":
        assert part in str(error)
    assert len(events(run, "attempted")) == 1


def test_value_may_be_a_hundred_levels_deep_and_no_more(result_of):
    async def flow(ctx):
        with pytest.raises(Unserializable, match="100"):
            await ctx.run(nested, 101)
        deep = await ctx.run(nested, 100)
        await ctx.sleep("1h")
        return deep

    assert result_of(flow) == nested(100)


def test_journal_of_more_than_a_megabyte_is_read_whole(result_of):
    async def flow(ctx):
        parts = [await ctx.run(lambda i: str(i) * 300_000, i) for i in range(4)]
        await ctx.sleep("1h")
        return [(part[0], len(part)) for part in parts]

    assert result_of(flow) == [(str(i), 300_000) for i in range(4)]


def test_exception_keeps_its_class_arguments_attributes_and_traceback(result_of):
    passes = []

    async def flow(ctx):
        try:
            await ctx.options(retry=ONCE).run(decline)
        except CardDeclined as error:
            passes.append((type(error), error.args, error.card, error.code))
            assert "in decline" in "\n".join(error.__notes__)
            await ctx.sleep("1h")

    result_of(flow)
    assert set(passes) == {(CardDeclined, ("visa was declined with 51",), "visa", 51)}


def test_exception_class_made_at_run_time_is_its_nearest_base_on_every_pass(result_of):
    passes = []

    def call_service():
        raise type("Throttled", (CardDeclined,), {})("visa", 429)

    async def flow(ctx):
        try:
            await ctx.options(retry=ONCE).run(call_service)
        except CardDeclined as error:
            passes.append((type(error), error.code))
            await ctx.sleep("1h")

    result_of(flow)
    assert set(passes) == {(CardDeclined, 429)}


def test_exception_with_an_unstorable_attribute_still_arrives(result_of):
    def call_service():
        raise CardDeclined(object(), 51)

    async def flow(ctx):
        try:
            await ctx.options(retry=ONCE).run(call_service)
        except CardDeclined as error:
            await ctx.sleep("1h")
            return error.code

    assert result_of(flow) == 51


def test_failed_run_shows_where_the_step_and_the_workflow_were(begin):
    async def checkout(ctx):
        await ctx.options(retry=ONCE).run(decline)

    text = "".join(traceback.format_exception(failure(begin(checkout)[1])))
    assert "in decline" in text
    assert "in checkout" in text


def test_exception_group_reaches_the_client_with_its_members(begin):
    async def flow(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.run(echo, 1))
            group.create_task(ctx.options(retry=ONCE).run(decline))

    _, run = begin(flow)
    assert [error.code for error in failure(run).exceptions] == [51]
    assert "visa was declined" in run.info().error


def test_classes_defined_beside_the_workflow_keep_their_types(begin):
    @dataclass
    class Line:
        cents: int

    class OutOfStock(Fatal):
        pass

    def reserve():
        raise OutOfStock

    async def flow(ctx, line: "Line"):
        try:
            await ctx.run(reserve)
        except OutOfStock:
            line = await ctx.run(echo, line)
        await ctx.sleep("1h")
        return line

    sim, _ = begin(flow, {"cents": "5"})
    assert sim.get("run").result() == Line(5)
