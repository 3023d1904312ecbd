"""What happens to the archive's runs: before a fixture is written, and after it is loaded.

Every platform goes through the same story. `client` is a blocking client, and `settle` does the
work that is due. It is None on a platform that works by itself, in real time.

`park` and `leave_unread` write today's format. `finish` must go on knowing each earlier one.
"""

import contextlib
import time
from datetime import UTC, datetime

from tests.formats.archive import Paid, app, large_text
from tests.formats.dumps import format_of
from tests.support.processes import eventually
from torpor import RunNotFound
from torpor.testing import Simulator

BACKLOG = 20
NEW_YEAR = f"{datetime.now(UTC).year}-01-01T00:00:00Z"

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
    "limited": ("limited", {"length": "10m"}),
    "rated": ("rated", {}),
    "holding": ("holding", {}),
    "publishing": ("publishing", {}),
    "listening": ("listening", {"name": "late"}),
    "told": ("listening", {"name": "last minute"}),
    "never told": ("listening", {"name": "never", "limit": "10m"}),
    "answering": ("answering", {}),
    "chatting": ("chatting", {}),
    "backlog": ("backlog", {"count": BACKLOG}),
    "revised": ("revised", {}),
    "retried": ("paying", {"attempts": 1}),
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

RUNG_ONLY_IN_1 = {
    "careless": ["approved then", "approved now"],
    "careless, restarting": ["approved now", "approved now"],
    "careless, pending": ["approved now", "approved now"],
}
RUNG_SINCE_2 = {
    "limited": NAPPED,
    "limited, queued": ["before now", "after now"],
    "rated": ["call then", "call now"],
    "publishing": [True, 1, False, 1],
    "told": 2,
    "never told": None,
    "chatting": None,
    "backlog": [*range(BACKLOG)],
    "revised": [5, "9 then"],
    "delayed": ["before now", "after now"],
    "fork": [True, True],
    "fork, pending": NAPPED,
    f"archive.by-a-client@{NEW_YEAR}": "hi now",
}
HELPED_SINCE_2 = {
    "holding": "entered then",
    "holding, low": "entered now",
    "holding, high": "entered now",
    "listening": 3,
    "answering": None,
    "afresh": ["c", "d"],
    "retried": ["before then", 3],
}


def park(client, settle=None):
    """Leave a run in every kind of wait."""
    for id, (workflow, arguments) in STARTED.items():
        client.start(id, workflow, **arguments)
    statuses = dict.fromkeys([*STARTED, "spawned"], "waiting")
    statuses |= {"completed": "completed", "failed": "failed", "stalled": "stalled"}
    statuses["retried"] = "failed"
    _reach(client, settle, statuses)
    _park_since_2(client, settle)
    client.get("suspended").suspend()
    client.get("cleaning up").cancel()
    client.get("restarted").send_signal("carried", "over")
    client.get("signals").send_signal("paid", "not a payment")
    client.get("signals").send_signal("paid", Paid(1), key="first")
    time.sleep(0 if settle else 5)
    _reach(client, settle, statuses | {"suspended": "suspended"})


def _park_since_2(client, settle):
    client.start("limited, queued", "limited", length="0s")
    client.options(priority=-1).start("holding, low", "holding")
    client.options(delay="10m").start("delayed", "nap", length="0s")
    client.get("drawing").fork(3, "fork")
    client.get("retried").retry()
    client.schedule("by-a-client", "0 0 1 1 *", "yearly", greeting="hi")
    for number in range(BACKLOG):
        client.get("backlog").send_signal("paid", Paid(number))
    for word in "ab":
        client.options(key=word).signal_with_start("afresh", "say", word, "echoing")
    for id in "elder", "erased":
        client.options(tags=[id], priority=2).start(id, "ancestor", below=2)
    ended = ["afresh", "elder's child", "elder's child's child", "erased's child's child"]
    ended += ["erased", "erased's child"]
    waiting = dict.fromkeys(["limited, queued", "holding, low", "fork"], "waiting")
    _reach(client, settle, waiting | dict.fromkeys(ended, "completed") | {"retried": "failed"})

    client.options(priority=1).start("holding, high", "holding")
    client.options(key="c").signal_with_start("afresh", "say", "c", "echoing")
    client.get("elder's child").delete()
    client.get("erased").delete(descendants=True)
    assert client.get("answering").ask("answered", 1, timeout="1m") == "answer then"
    for name, payload in ("held", 2), ("unread", 3):
        with contextlib.suppress(TimeoutError):
            client.get("answering").ask(name, payload, timeout=0)
    _reach(client, settle, dict.fromkeys(["holding, high", "afresh", "answering"], "waiting"))


def leave_unread(client):
    """Call it once nothing is woken any more."""
    client.start("pending", "nap", length="0s")
    client.get("completed").fork(3, "fork, pending")
    client.publish("last minute", Paid(2), keep="30d")
    client.get("signals").send_signal("paid", Paid(2), key="second")
    client.get("large").send_signal("text", large_text())
    client.get("cancelled").cancel()
    client.resolve(client.get("settled").info().progress, Paid(7))


def simulator(url):
    return Simulator(app, start=datetime.now(UTC), store=url)


def finish_on(folder, url):
    with simulator(url) as sim:
        finish(folder, sim, lambda: sim.advance(0))


def finish(folder, client, settle=None, sweep=lambda: None):
    """Check that each run of the folder's fixture, which has been loaded, ends as it would have."""
    is_format_1 = format_of(folder) == 1
    rung = RUNG | (RUNG_ONLY_IN_1 if is_format_1 else RUNG_SINCE_2)
    _check_results(client, settle, rung)
    scheduled = f"archive.new-year@{NEW_YEAR}"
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
    listed = {*rung, *HELPED, "far", scheduled}
    if not is_format_1:
        _finish_since_2(client, settle)
        listed |= {*HELPED_SINCE_2}

    for id in "backing off", "failed":
        run = client.get(id)
        first_error = next(event.error for event in run.history() if event.error)
        assert first_error == f"ConnectionError: {run.info().progress}", "The step's key changed."

    # The same input reconnects. "far" has not been written since, so old index entries list it.
    assert client.start("far", "nap", length="36500d").info().status == "waiting"
    children = 2
    eventually(lambda: len(client.list(status="completed")) == len(listed) + children - 1)
    assert [run.id for run in client.list(status="waiting", workflow="nap")] == ["far"]
    ids = [run.id for run in client.list()]
    assert (listed - {*ids}, len(ids)) == (set(), len(listed) + children)
    assert "spawned" in [run.id for run in client.list(search="SPAWN")]
    assert "spawned" in [run.id for run in client.list(parent="parent")]


def _finish_since_2(client, settle):
    # The holder has kept its place, and the waiter of higher priority gets it next.
    assert client.get("holding, high").info().waiting_on == ["limit lock"]
    for id in "holding", "holding, high", "holding, low":
        client.get(id).send_signal("leave", None)
        _reach(client, settle, {id: "completed"})

    assert client.publish("late", Paid(3), keep="30d")
    assert client.get("answering").ask("last", 4, timeout="1m") == [1, 2, 3, 4]
    for word in "acd":  # The keys of the first two have been used.
        client.options(key=word).signal_with_start("afresh", "say", word, "echoing")
    client.get("retried").retry()
    _check_results(client, settle, HELPED_SINCE_2)
    _check_stream(client)

    # The run between these two has gone.
    family = ["elder", "elder's child's child"]
    assert sorted(run.id for run in client.list(tag="elder")) == family
    grandchild = client.get(family[1]).info()
    assert (grandchild.tags, grandchild.priority) == (["elder", "level 2", "level 1"], 2)
    client.get("elder").delete(descendants=True)
    eventually(lambda: not client.list(tag="elder"))


def _check_stream(client):
    items = [*client.get("chatting").stream()]
    assert [item.value for item in items] == ["body", "a then", "b then", "c now", "end"]
    assert [item.offset - items[0].offset for item in items] == [0, 1, 2, 3, 4]


def park_encrypted(sim):
    """A shorter story, since what is encrypted cannot be compressed."""
    for id in "sleeping", "chatting", "publishing", "signals":
        workflow, arguments = STARTED[id]
        sim.start(id, workflow, **arguments)
    sim.start("exporting", "exporting")
    sim.schedule("by-a-client", "0 0 1 1 *", "yearly", greeting="hi")
    sim.advance(0)
    sim.get("signals").send_signal("paid", Paid(1), key="first")


def finish_encrypted(sim):
    for cents, key in (-1, "first"), (2, "second"), (3, "third"):
        sim.get("signals").send_signal("paid", Paid(cents), key=key)
    known = RUNG | RUNG_SINCE_2 | HELPED | {"exporting": True}
    ids = ["sleeping", "publishing", "signals", "exporting", f"archive.by-a-client@{NEW_YEAR}"]
    _check_results(sim, lambda: sim.advance(0), {id: known[id] for id in ids})
    _check_stream(sim)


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
