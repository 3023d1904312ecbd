"""Times in the zones of other libraries."""

import json
import math
import time
from datetime import UTC, datetime, timedelta

import pytest
import pytz
from dateutil import tz

from torpor import App
from torpor.model.values import decode, encode
from torpor.model.values.encoding import Encoder
from torpor.model.values.scalars import Unwritable
from torpor.testing import Simulator
from torpor_aws.testing import Emulator

PARIS = pytz.timezone("Europe/Paris")


@pytest.fixture
def daylight_saving(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        yield
    time.tzset()


def again(value):
    return decode(json.loads(json.dumps(encode(value))))


@pytest.mark.parametrize(
    "make",
    [
        lambda: datetime(2027, 7, 1, tzinfo=tz.tzlocal()),
        lambda: datetime(2027, 11, 7, 1, 30, fold=1, tzinfo=tz.tzlocal()),
        lambda: datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=tz.gettz("Europe/Paris")),
        lambda: datetime(2027, 7, 1, tzinfo=tz.tzstr("EST5EDT")),
        lambda: datetime(2027, 7, 1, tzinfo=tz.tzutc()),
        lambda: PARIS.localize(datetime(2027, 10, 31, 2, 30), is_dst=False),
        lambda: datetime(2027, 7, 1, tzinfo=PARIS),
    ],
)
def test_aware_datetime_keeps_its_instant_and_its_clock_time(make, daylight_saving):
    value = make()
    back = again(value)
    assert (back.isoformat(), back.timestamp()) == (value.isoformat(), value.timestamp())
    assert back.tzname() == value.tzname()


@pytest.mark.parametrize(
    "value",
    [datetime(2027, 1, 1, tzinfo=tz.gettz("Europe/Paris")), PARIS.localize(datetime(2027, 1, 1))],
)
def test_arithmetic_across_a_clock_change_gives_what_it_gave_before(value):
    later = timedelta(days=180)
    assert (again(value) + later).isoformat() == (value + later).isoformat()


def test_format_1_still_cannot_hold_such_a_zone():
    with pytest.raises(Unwritable):
        Encoder(math.inf, format_1=True).walk([PARIS.localize(datetime(2027, 1, 1))], 0)


def test_step_is_given_its_argument_in_the_zone_that_it_had():
    app = App("shop")

    @app.workflow
    async def flow(ctx):
        return await ctx.run(lambda at: at[0].tzinfo.zone, [PARIS.localize(datetime(2027, 1, 1))])

    with Simulator(app) as sim:
        assert sim.start("run", flow).result() == "Europe/Paris"


def test_boto3_reply_is_stored_where_the_zone_has_daylight_saving(daylight_saving):
    app = App("shop")
    with Emulator() as aws, Simulator(app) as sim:
        dynamodb = aws.client("dynamodb")

        @app.workflow
        async def flow(ctx):
            reply = await ctx.run(lambda: dynamodb.describe_table(TableName=aws.table))
            await ctx.sleep("1d")
            return reply["Table"]["CreationDateTime"]

        created = dynamodb.describe_table(TableName=aws.table)["Table"]["CreationDateTime"]
        assert created.utcoffset()
        assert sim.start("run", flow).result().astimezone(UTC) == created.astimezone(UTC)
