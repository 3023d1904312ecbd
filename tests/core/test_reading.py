"""A journal that is read a little at a time gives what reading it all at once would."""

import random

import pytest

from torpor.control.reading import Amended, JournalReader
from torpor.control.table import Commit, Table
from torpor.model import journal as j
from torpor.model import memory
from torpor.model.state import RunState


def random_journal(rng):
    """Its pages, and the entries that are in force at the end, with their accepted digests."""
    pages = []
    in_force = []
    for number in range(rng.randint(1, 20)):
        calls = [entry for entry in in_force if type(entry) is j.Called]
        kind = rng.choices(["call", "accept", "retry"], [6, 1, 1])[0] if calls else "call"
        if kind == "call":
            page = [j.Reported(number), j.Called(len(calls) + 1, "step", "step", f"made {number}")]
        elif kind == "accept":
            page = [j.Accepted(rng.choice(calls).position, f"accepted {number}")]
        else:
            page = [j.Rewound(rng.randrange(len(in_force))), j.Reported(number)]
        pages.append(page)
        in_force = j.in_force([*in_force, *page])
    digests = {entry.position: entry.digest for entry in in_force if type(entry) is j.Accepted}
    return pages, [
        entry._replace(digest=digests.get(entry.position, entry.digest))
        if type(entry) is j.Called
        else entry
        for entry in in_force
    ]


@pytest.mark.parametrize("read_size", [1, 200, 10_000])
async def test_retries_and_acceptances_apply_wherever_the_reads_end(monkeypatch, read_size):
    monkeypatch.setattr(memory, "MAX_READ", read_size)
    table = Table(memory.MemoryStore())
    state = RunState("seed", [], 1.0)
    for seed in range(100):
        pages, expected = random_journal(random.Random(seed))
        record, _ = await table.create(f"run {seed}", "run", "shop", state, None)
        for page in pages:
            record, _ = await table.commit(record, Commit(state, entries=page))
        reader = JournalReader(table, record)
        try:
            read = [entry async for batch in reader.batches() for entry in batch]
        except Amended:
            read = [entry async for batch in reader.batches() for entry in batch]
        assert read == expected, f"seed {seed}"
