"""What happens to the archive's runs: before a fixture is written, and after it is loaded.

Every platform goes through the same story. `client` is a blocking client, and `settle` does the
work that is due. It is None on a platform that works by itself, in real time.
"""

import contextlib
import json
import lzma
import time
from datetime import UTC, datetime
from pathlib import Path

from tests.formats.archive import Paid, large_text
from tests.support.processes import eventually
from torpor import RunNotFound

FOLDERS = sorted(path for path in Path(__file__).parent.glob("format_*") if path.is_dir())

STARTED = {
    "completed": ("nap", {"length": "0s"}),
    "sleeping": ("nap", {"length": "10m"}),
    "sleeping long": ("nap", {"length": "2d"}),
    "far": ("nap", {"length": "36500d"}),
    "suspended": ("nap", {"length": "10m"}),
    "calls": ("calls", {}),
    "drawing": ("drawing", {}),
    "large": ("large", {}),
    "signals": ("signals", {"count": 3}),
    "timing out": ("timing_out", {}),
    "promised": ("promised", {}),
    "settled": ("promised", {}),
    "parent": ("parent", {}),
    "backing off": ("paying", {"attempts": 3}),
    "failed": ("paying", {"attempts": 1}),
    "cleaning up": ("tidy", {}),
    "cancelled": ("tidy", {}),
    "restarted": ("looping", {"rounds": []}),
    "patched": ("patching", {}),
    "stalled": ("mended", {}),
    "careless": ("careless", {"wait": "10m"}),
    "careless, restarting": ("careless", {"wait": "10m", "restart": True}),
}

NAPPED = ["before then", "after now"]
RUNG = {
    "completed": ["before then", "after then"],
    "sleeping": NAPPED,
    "sleeping long": NAPPED,
    "calls": [
        *(f"{what} then" for what in ("lambda", "eu ann", "us ann", "eu", "partial", "kk")),
        *(f"{what} then" for what in ("opaque", "mixed", "typed", "loose", *"abcde")),
        *("eu bo then", "us bo then", "51 then", "lambda now"),
    ],
    "drawing": [True, True],
    "large": [True, True],
    "timing out": [None, "after now"],
    "settled": 7,
    "parent": [["before then", "after then"], NAPPED],
    "spawned": [1, 2],
    "backing off": ["before then", 2],
    "cleaning up": "undo then",
    "cancelled": "undo now",
    "restarted": ["round then", "round then", "round now", "over"],
    "patched": ["old then", "ahead now"],
    "stalled": NAPPED,
    "pending": ["before now", "after now"],
    "careless": ["approved then", "approved now"],
    "careless, restarting": ["approved now", "approved now"],
    "careless, pending": ["approved now", "approved now"],
}
"""The results of the runs that need nothing but the rings that were queued."""

HELPED = {
    "suspended": NAPPED,
    "signals": [1, 2, 3],
    "promised": 8,
    "failed": ["before then", 2],
    "in a step": ["before then", 2, True],
}
"""The results of the runs that need a client, or the sweep."""


def park(client, settle=None):
    """Leave a run in every kind of wait."""
    for id, (workflow, arguments) in STARTED.items():
        client.start(id, workflow, **arguments)
    statuses = dict.fromkeys([*STARTED, "spawned"], "waiting")
    statuses |= {"completed": "completed", "failed": "failed", "stalled": "stalled"}
    _reach(client, settle, statuses)
    client.get("suspended").suspend()
    client.get("cleaning up").cancel()
    client.get("restarted").send_signal("carried", "over")
    client.get("signals").send_signal("paid", "not a payment")
    client.get("signals").send_signal("paid", Paid(1), key="first")
    time.sleep(0 if settle else 5)
    _reach(client, settle, statuses | {"suspended": "suspended"})


def leave_unread(client):
    """Call it once nothing is woken any more."""
    client.start("pending", "nap", length="0s")
    client.start("careless, pending", "careless", wait="0s")
    client.get("signals").send_signal("paid", Paid(2), key="second")
    client.get("large").send_signal("text", large_text())
    client.get("cancelled").cancel()
    client.resolve(client.get("settled").info().progress, Paid(7))


def finish(client, settle=None, sweep=lambda: None):
    """Check that each run of a loaded fixture ends as it would have."""
    _check_results(client, settle, RUNG)
    scheduled = f"archive.new-year@{datetime.now(UTC).year}-01-01T00:00:00Z"
    _reach(client, settle, {scheduled: "completed"})
    assert client.get(scheduled).result(0) == "hello now"

    sweep()
    client.get("suspended").resume()
    client.get("signals").send_signal("paid", Paid(-1), key="first")
    client.get("signals").send_signal("paid", Paid(-2), key="second")
    client.get("signals").send_signal("paid", Paid(3))
    client.resolve(client.get("promised").info().progress, Paid(8))
    client.get("failed").retry()
    _check_results(client, settle, HELPED)

    for id in "backing off", "failed":
        run = client.get(id)
        first_error = next(event.error for event in run.history() if event.error)
        assert first_error == f"ConnectionError: {run.info().progress}", "The step's key changed."

    # The same input reconnects. "far" has not been written since, so old index entries list it.
    assert client.start("far", "nap", length="36500d").info().status == "waiting"
    listed = {*RUNG, *HELPED, "far", scheduled}
    children = 2
    eventually(lambda: len(client.list(status="completed")) == len(listed) + children - 1)
    assert [run.id for run in client.list(status="waiting", workflow="nap")] == ["far"]
    ids = [run.id for run in client.list()]
    assert (listed - {*ids}, len(ids)) == (set(), len(listed) + children)
    assert "spawned" in [run.id for run in client.list(search="SPAWN")]
    assert "spawned" in [run.id for run in client.list(parent="parent")]


def load(folder, name):
    return json.loads(lzma.decompress((folder / f"{name}.json.xz").read_bytes()))


def _check_results(client, settle, results):
    _reach(client, settle, dict.fromkeys(results, "completed"))
    assert {id: client.get(id).result(0) for id in results} == results


def _reach(client, settle, statuses):
    """Wait until each run has its status. On failure, say how those that lack it stand."""
    behind = dict.fromkeys(statuses, "not found")
    deadline = time.monotonic() + (0 if settle else 120)
    if settle:
        settle()
    while True:
        for id in list(behind):
            with contextlib.suppress(RunNotFound):
                info = client.get(id).info()
                behind[id] = f"{info.status}: {info.error or info.waiting_on}"
                if info.status == statuses[id]:
                    del behind[id]
        if not behind:
            return
        assert time.monotonic() < deadline, "\n".join(map(" is ".join, behind.items()))
        time.sleep(0.5)
