from collections import Counter

from tests.simulation.world import RATES, simulate


def test_no_promise_is_broken_under_any_fault():
    seen = sum((simulate(seed) for seed in range(500)), Counter())
    exercised = ["stalled", "suspended", "cancelled", "failed", "Rewound", "Patched", "Dispatched"]
    exercised += ["reordered", "Accepted", "PatchIgnored", "deferred", "referred"]
    assert [name for name in [*exercised, *RATES.keys() - {"skew"}] if not seen[name]] == []


def test_a_seed_does_the_same_every_time():
    assert [simulate(seed) for seed in range(10)] == [simulate(seed) for seed in range(10)]
