"""What the benchmarks of cost share: one long run, the ticks of it that are counted, and the table.

A tick is a wake, a step and a sleep. Some ticks also write a segment of the journal, so each row
is the mean of many ticks in a row.
"""

import argparse
import contextlib
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from unittest import mock

from torpor import App, Context, Duration
from torpor.control.table import Table

RUN_ID = "29a7df84-b20c-47f5-8d54-159555d97b52"
URL = "https://ntfy.sh/a-topic"
COLD_TICKS = 20

Used = Counter[str]
Tick = Callable[..., Used]
"""Takes one tick, given `cold` and `metered`, and says what it used."""

app = App("countdown")


async def notify(url: str, message: str) -> None:
    pass


@app.workflow
async def countdown(ctx: Context, count: int, delay: Duration, url: str) -> None:
    for i in range(count, 0, -1):
        await ctx.run(notify, url, f"Countdown: {i}")
        await ctx.sleep(delay)


class Rows(NamedTuple):
    """What each counted tick used."""

    early_cold: list[Used]
    warm: list[Used]
    late_cold: list[Used]


@contextlib.contextmanager
def uneven_times() -> Iterator[None]:
    """Let milliseconds pass within a wake. A virtual clock's round times compress too well."""
    generator = random.Random(0)
    exact = Table.now
    last = 0.0

    def now(table: Table) -> float:
        nonlocal last
        last = round(max(last, exact(table)) + generator.uniform(0, 0.005), 6)
        return last

    with mock.patch.object(Table, "now", now):
        yield


def take_ticks(tick: Tick, late: int, warm: int) -> Rows:
    """Count the cold ticks around tick 10 and tick `late`, and the last `warm` between them."""
    early_cold = [tick(cold=True, metered=True) for _ in range(COLD_TICKS)]
    between = late - COLD_TICKS // 2 - COLD_TICKS
    for _ in range(between - warm):
        tick(cold=False, metered=False)
    warm_ticks = [tick(cold=False, metered=True) for _ in range(min(warm, between))]
    late_cold = [tick(cold=True, metered=True) for _ in range(COLD_TICKS)]
    return Rows(early_cold, warm_ticks, late_cold)


def mean(ticks: list[Used]) -> dict[str, float]:
    return {name: total / len(ticks) for name, total in sum(ticks, Used()).items()}


def dollars(ticks: list[Used], prices: Mapping[str, float]) -> float:
    """For a million such ticks."""
    used = mean(ticks)
    if unpriced := [name for name in used if name.startswith("unpriced")]:
        raise ValueError(f"This benchmark has no rule for {unpriced}.")
    return sum(used.get(name, 0) * price for name, price in prices.items())


def late_tick(description: str | None) -> int:
    """The tick that the command line asks for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--ticks", type=int, default=1000, help="the late tick to measure")
    return max(parser.parse_args().ticks, 2 * COLD_TICKS)


def named(rows: Rows, late: int) -> dict[str, list[Used]]:
    return {
        "warm": rows.warm,
        "cold, tick 10": rows.early_cold,
        f"cold, tick {late:,}": rows.late_cold,
    }


def print_table(rows: Mapping[str, list[Used]], prices: Mapping[str, float]) -> None:
    def line(*cells: Any) -> None:
        print(f"| {' | '.join(map(str, cells))} |")

    line("", *prices, "a million ticks")
    line(*["---"] * (len(prices) + 2))
    line("price of a million", *map(_price, prices.values()), "")
    for name, ticks in rows.items():
        counts = (f"{round(mean(ticks).get(what, 0), 2):g}" for what in prices)
        line(name, *counts, f"${dollars(ticks, prices):.2f}")
    print()
    for name, ticks in rows.items():
        if others := [f"{n:g} {what}" for what, n in mean(ticks).items() if what not in prices]:
            print(f"{name}: {', '.join(others)}")


def _price(dollars: float) -> str:
    return f"${dollars:.3f}".removesuffix("0")
