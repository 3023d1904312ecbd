"""`register_type`, and the lines that Torpor prints for the classes of other libraries."""

import re
from collections import OrderedDict
from unittest import mock

import attrs
import numpy
import pytest
from sqlmodel import Field, Session, SQLModel, create_engine, select

import torpor
from torpor import App, BadInput, RunStalled, Unserializable, register_type
from torpor.model.digest import digest, digest_encoded, freeze
from torpor.model.values import check, decode, decode_or_plain, encode, registry, to_plain
from torpor.testing import Simulator


@attrs.frozen
class Point:
    x: int
    _label: str = "here"


class Hero(SQLModel, table=True):
    id: int | None = Field(default=None, primary_key=True)
    name: str


class Money:
    def __init__(self, cents):
        self.cents = cents


@pytest.fixture(autouse=True)
def no_registrations():
    """Other files register classes as they are imported, so those are put back."""
    with (
        mock.patch.dict(registry.by_class, clear=True),
        mock.patch.dict(registry.by_name, clear=True),
    ):
        yield


def register_money(**options):
    options = {"encode": vars, "decode": lambda kept: Money(**kept), **options}
    register_type(Money, **options)


def mend(value):
    """Run the line that the error prints."""
    with pytest.raises(Unserializable) as refused:
        encode({"it": [value]})
    line = re.search(r"torpor\.register_type\(.*", str(refused.value))[0]
    exec(line, {"torpor": torpor, **globals()})


@pytest.mark.parametrize(
    "value",
    [
        Point(1, "there"),
        numpy.int64(2**60),
        numpy.float32(0.1),
        numpy.float64(0.1),
        numpy.longdouble(1) / 3,
        numpy.bool(True),
        numpy.str_("é"),
        numpy.complex128(1 + 2j),
        numpy.datetime64("2027-01-01T00:00:00.000000001"),
        numpy.timedelta64(3, "M"),
    ],
    ids=repr,
)
def test_the_printed_line_makes_a_value_storable(value):
    mend(value)
    again = decode(encode(value))
    assert (type(again), again) == (type(value), value)


def test_the_printed_line_makes_rows_storable_however_they_were_loaded():
    engine = create_engine("sqlite://")
    Hero.__table__.create(engine)
    with Session(engine) as session:
        session.add(Hero(name="Ada"))
        session.commit()
    with Session(engine) as session:
        row = session.exec(select(Hero)).one()
        mend(row)
        assert decode(encode(Hero(name="New"))).name == "New"
        session.commit()  # This expires its columns.
        copy = decode(encode(row))
        assert (copy.id, copy.name) == (1, "Ada")
        copy.name = "Grace"
        session.merge(copy)
        session.commit()
        assert session.exec(select(Hero.name)).all() == ["Grace"]
        session.expire(row)
    with pytest.raises(Unserializable, match="DetachedInstanceError"):
        encode(row)
    engine.dispose()


def double(money):
    money.cents *= 2
    return money


def shop(cents):
    app = App("shop")

    @app.workflow
    async def order(ctx, price: Money):
        given = Money(cents)
        doubled = await ctx.run(double, given)
        tip = await ctx.wait_for_signal("tip", Money)
        return Money(price.cents + given.cents + doubled.cents + tip.payload.cents)

    return app


@pytest.mark.parametrize("price", [Money(1000), {"cents": 1000}])
def test_it_is_an_input_an_argument_a_signal_and_a_result(price):
    register_money()
    with Simulator(shop(10), warm=False) as sim:
        run = sim.start("order-1", "order", price)
        run.send_signal("tip", {"euros": 5})
        run.send_signal("tip", Money(5))
        assert run.result().cents == 1035


def test_another_value_of_it_as_an_argument_stalls():
    register_money()
    with Simulator(shop(10)) as sim:
        run = sim.start("order-1", "order", Money(1))
        sim.advance("1s")
        sim.deploy(shop(11))
        run.send_signal("tip", Money(5))
        with pytest.raises(RunStalled, match="double"):
            run.result()


def test_a_decode_that_fails_stalls_until_it_is_mended():
    register_money()
    with Simulator(shop(10), warm=False) as sim:
        run = sim.start("order-1", "order", Money(1))
        sim.advance("1s")
        register_money(decode=lambda kept: kept["euros"])
        run.send_signal("tip", {"cents": 5})
        with pytest.raises(RunStalled, match="registered decode.*KeyError"):
            run.result()
        register_money()
        run.retry()
        assert run.result().cents == 36


def test_it_is_shown_with_no_code_at_hand():
    register_money(name="money")
    data = encode([Money(5)])
    known = digest([Money(5)])
    registry.by_class.clear()
    registry.by_name.clear()
    check(data)
    assert to_plain(data) == decode_or_plain(data) == [{"cents": 5}]
    assert digest_encoded(data) == known
    with pytest.raises(torpor.TorporError, match="name='money'"):
        decode(data)


def test_a_moved_class_is_found_through_an_annotation():
    register_money()
    data = encode(Money(5)) | {"c": "elsewhere:Money"}
    assert decode(data, lambda: Money).cents == 5


def test_registering_leaves_the_digests_of_format_1_alone():
    before = freeze([Money(5)], {}).digest
    register_money()
    assert freeze([Money(5)], {}).digest == before


def test_mistakes_are_refused():
    register_money(name="money")
    with pytest.raises(BadInput, match="taken by"):
        register_type(OrderedDict, encode=dict, decode=OrderedDict, name="money")
    with pytest.raises(BadInput, match="stored already"):
        register_type(bytes, encode=list, decode=bytes)
    with pytest.raises(TypeError, match="takes a class"):
        register_type(Money(1), encode=vars, decode=Money)
    register_money(encode=lambda money: money)
    with pytest.raises(Unserializable, match="contains itself"):
        encode(Money(1))
