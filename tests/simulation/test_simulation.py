import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.mix import KINDS, simulate
from tests.simulation.storm import RATES

FAULTS = sorted(RATES.keys() - {"skew"})
SAMPLES = {
    "core": (
        200,
        ["stalled", "suspended", "cancelled", "failed", "Rewound", "Patched", "Dispatched"],
        ["reordered", "Accepted", "PatchIgnored", "deferred", "referred", *FAULTS],
    ),
    "everything": (
        150,
        ["forks", "erased", "deleted", "overlaps", "outage", "Rewound", "stalled"],
        ["joined", "answers", "events got", "items", *FAULTS],
    ),
    "contention": (30, ["full", "joined", "Postponed", "Rewound", "stalled", "suspended", "crash"]),
    "erasing": (20, ["erased", "deleted", "crash", "freeze"]),
    "forking": (30, ["forks", "joined", "items", "crash", "freeze"]),
    "streaming": (30, ["forks", "erased", "later attempts", "crash", "freeze", "lost reply"]),
    "waiters": (40, ["events got", "crash", "freeze", "lost reply"]),
    "jobs": (40, ["jobs taken", "crash", "freeze", "lost reply"]),
    "questions": (30, ["answers", "crash", "freeze", "lost reply"]),
    "schedules": (
        20,
        ["outage", "old restarted", "old stayed", "new stayed", "fired in the overlap"],
    ),
    "outages": (20, ["result held"]),
}
"""For each kind: how many seeds are run, and what they must exercise. If need be, more are run."""


@pytest.mark.parametrize("kind", KINDS)
def test_no_promise_is_broken(kind):
    seeds, *exercised = SAMPLES[kind]
    seen = Counter()
    lacking = []
    for seed in range(5 * seeds):
        seen.update(simulate(seed, kind))
        lacking = [name for names in exercised for name in names if not seen[name]]
        if seed + 1 >= seeds and not lacking:
            break
    assert lacking == []
    if kind == "outages":
        assert seen["result held"] > seeds / 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_does_the_same_every_time(kind):
    assert [simulate(seed, kind) for seed in (0, 1)] == [simulate(seed, kind) for seed in (0, 1)]


def test_the_command_repeats_a_seed_in_another_process():
    options = ["--kind", "everything", "--first", "3", "--seeds", "2", "--jobs", "1"]
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.simulation", *options],
        cwd=Path(__file__).parents[2],
        text=True,
    )
    writes = sum(simulate(seed, "everything")["writes"] for seed in (3, 4))
    assert f"writes={writes:,}\n" in printed
    assert printed.endswith("Seeds 3 to 4: 2 passed, 0 failed\n")
