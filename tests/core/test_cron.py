"""Cron expressions as people write them."""

from datetime import UTC, datetime

import pytest

from torpor import App, BadInput

FRIDAY = datetime(2027, 1, 1, 0, 0, 1, tzinfo=UTC)


async def report(ctx):
    pass


def schedule(cron):
    app = App("shop")
    app.schedule("s", cron, app.workflow(report))
    return app.schedules["s"]


def times(cron, count=40):
    found, at = [], FRIDAY.timestamp()
    for _ in range(count):
        at = schedule(cron).after(at)
        found.append(datetime.fromtimestamp(at, UTC))
    return found


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("0 9 * * sat-sun", "0 9 * * 6,0"),
        ("0 9 * * fri-mon", "0 9 * * 5,6,0,1"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * fri-tue/2", "0 9 * * 5,0,2"),
        ("0 9 * * mon, wed", "0 9 * * 1,3"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 12,21-3/2 * * *", "0 12,21,23,1,3 * * *"),
        ("58-1 9 * * *", "58,59,0,1 9 * * *"),
        ("0 9 30-2 * *", "0 9 30,31,1,2 * *"),
        ("0 9 1 nov-feb *", "0 9 1 11,12,1,2 *"),
        ("0 9 ? * 1", "0 9 * * MON"),
        ("0 9 15 * ?", "0 9 15 * *"),
        ("\ufeff@midnight\r\n", "0 0 * * *"),
        ("@Annually", "0 0 1 1 *"),
        # AWS
        ("0 18 ? * MON-FRI *", "0 18 * * 1-5"),
        ("cron(0 18 ? * 2-6 *)", "0 18 * * MON-FRI"),
        ("0 10 * * ? *", "0 10 * * *"),
        ("0/15 * 1 * ? *", "*/15 * 1 * *"),
        ("0 9 ? * 7-1 *", "0 9 * * SAT,SUN"),
        ("0 9 ? * 2/2 *", "0 9 * * MON,WED,FRI"),
        ("0 9 ? * 3#2 *", "0 9 * * TUE#2"),
        ("0 9 ? * 6L *", "0 9 * * 5L"),
        ("0 9 L * ? *", "0 9 L * *"),
        # Quartz
        ("0 15 10 * * ?", "15 10 * * *"),
        ("0 15 10 ? * MON-FRI", "15 10 * * 1-5"),
        ("0 15 10 ? * FRIL", "15 10 * * 5L"),
        ("0 15 10 ? * 1 *", "15 10 * * SUN"),
        ("0 15 10 ? * L *", "15 10 * * SAT"),
    ],
)
def test_expression_fires_when_its_plain_form_does(typed, plain):
    assert times(typed) == times(plain)


def test_aws_and_quartz_times_are_those_that_their_manuals_give():
    assert times("15 10 ? * 6L *", 1) == [datetime(2027, 1, 29, 10, 15, tzinfo=UTC)]
    assert times("30 15 10 ? * 6#3 *", 1) == [datetime(2027, 1, 15, 10, 15, 30, tzinfo=UTC)]


@pytest.mark.parametrize(
    "cron", ["0 9 * * MON-FRI", "*/5 1-5/2 1,L * 5-7", "0 9 1 * 1", "30 0 9 * * 1", "0 0 * * 0-7"]
)
def test_expression_that_format_1_stored_keeps_its_text_and_so_its_times(cron):
    assert schedule(cron).cron == cron


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 9 * * ? 2030", "AWS.*year"),
        ("0 9 * * * 2030", "AWS.*year"),
        ("0 9 15W * ? *", "AWS.*15W"),
        ("0 9 ? * 0 *", "AWS.*1 for Sunday"),
        ("0 25 * * ? *", "AWS.*hour"),
        ("cron(0 9 * * *)", "AWS.*six fields"),
        ("0 0 9 ? * 2", "Quartz.*Spring.*MON-FRI"),
        ("0 0 9 * * ? 2030-2035", "Quartz.*year"),
        ("0 0 9 1 * MON *", r"Quartz.*must be \?"),
        ("0 25-2 * * *", "hour"),
        ("0 22-2/0 * * *", "hour"),
        ("? 9 * * *", "minute"),
        ("@reboot", "@reboot"),
        ("", "fields"),
    ],
)
def test_expression_that_cannot_be_followed_says_why(cron, cause):
    with pytest.raises(BadInput, match=cause):
        schedule(cron)
