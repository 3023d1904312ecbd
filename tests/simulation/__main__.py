"""Run a range of seeds. Print each one that fails, and at the end what they all exercised."""

import argparse
import functools
import gc
import itertools
import math
import multiprocessing
import os
import sys
import textwrap
import time
import traceback
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

from tests.simulation.mix import KINDS, kind_of, simulate

_BATCH = 25


@dataclass
class Tally:
    """`seen` is by what was exercised, and the others are by kind."""

    seeds: Counter = field(default_factory=Counter)
    failed: Counter = field(default_factory=Counter)
    cpu_seconds: Counter = field(default_factory=Counter)
    seen: Counter = field(default_factory=Counter)

    def add(self, other):
        for name, counts in vars(other).items():
            getattr(self, name).update(counts)


def run_batch(options, seeds):
    tally = Tally()
    for seed in seeds:
        kind = options.kind or kind_of(seed)
        began = time.process_time()
        try:
            tally.seen.update(simulate(seed, kind, options.trace))
        except AssertionError as error:
            cause = traceback.format_exception(error.__cause__)[-6:] if error.__cause__ else []
            print(f"{error}\n{''.join(cause)}", flush=True)
            tally.failed[kind] += 1
        tally.seeds[kind] += 1
        tally.cpu_seconds[kind] += time.process_time() - began
    return tally


def run_all(options):
    """The seeds that it runs have no gaps, so a later range can begin where this one ended."""
    tally = Tally()
    stop = options.first + (options.seeds or (sys.maxsize if options.minutes else 1000))
    starts = range(options.first, min(stop, sys.maxsize), _BATCH)
    batches = (range(start, min(start + _BATCH, stop)) for start in starts)
    end_at = time.monotonic() + 60 * (options.minutes or math.inf)
    work = functools.partial(run_batch, options)
    # Any other way of starting a process would not find this module's functions.
    forking = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(options.jobs, forking, initializer=gc.freeze) as pool:
        running = deque(
            pool.submit(work, each) for each in itertools.islice(batches, 2 * options.jobs)
        )
        while running:
            tally.add(running.popleft().result())
            if time.monotonic() < end_at and (batch := next(batches, None)):
                running.append(pool.submit(work, batch))
            if tally.seeds.total() % 10_000 == 0:
                print(f"{tally.seeds.total():,} seeds, {tally.failed.total()} failed", flush=True)
    return tally


def report(tally, first):
    seen = ", ".join(f"{name}={count:,}" for name, count in sorted(tally.seen.items()) if count)
    print(textwrap.fill(f"Exercised: {seen}", 100), end="\n\n")
    print(f"{'kind':12}{'seeds':>10}{'failed':>8}{'CPU ms each':>13}")
    for kind, seeds in tally.seeds.most_common():
        milliseconds = 1000 * tally.cpu_seconds[kind] / seeds
        print(f"{kind:12}{seeds:10,}{tally.failed[kind]:8,}{milliseconds:13.1f}")
    seeds = tally.seeds.total()
    failed = tally.failed.total()
    milliseconds = 1000 * tally.cpu_seconds.total() / seeds
    print(f"{'all':12}{seeds:10,}{failed:8,}{milliseconds:13.1f}\n")
    print(f"Seeds {first} to {first + seeds - 1}: {seeds - failed} passed, {failed} failed")


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, help="how many; by default 1000")
    parser.add_argument("--minutes", type=float, help="stop after about this long")
    parser.add_argument("--kind", choices=KINDS, help="only this kind, and not the mix")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--trace", action="store_true", help="print every write")
    options = parser.parse_args()
    tally = run_all(options)
    report(tally, options.first)
    return bool(tally.failed)


if __name__ == "__main__":
    sys.exit(main())
