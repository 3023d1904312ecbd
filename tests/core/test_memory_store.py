"""The store in memory keeps the contract, and the contract catches stores that do not."""

import pytest

from torpor.model.memory import MemoryStore
from torpor.model.store import gives_up_messages
from torpor.testing.contract import CHECKS


@pytest.mark.parametrize("check", CHECKS)
async def test_memory_store_keeps_the_contract(check):
    await check(MemoryStore())


class IgnoresTheInbox(MemoryStore):
    async def commit(self, before, after, page, *, check_inbox):
        return await super().commit(before, after, page, check_inbox=False)


class IgnoresTheIncarnation(MemoryStore):
    async def delete(self, record):
        stored = await self.load(record.id) or record
        return await super().delete(record._replace(incarnation=stored.incarnation))


class ReadsOnePageOfResults(MemoryStore):
    async def read_journal(self, record, start, stop):
        return await super().read_journal(record, start, min(stop, start + 200))


class RoundsTimes(MemoryStore):
    async def create(self, record, page):
        return await super().create(record._replace(created_at=round(record.created_at, 6)), page)


class FoldsCase(MemoryStore):
    async def load(self, id):
        return await super().load(id.lower())


class IgnoresPriorities(MemoryStore):
    backlog = MemoryStore.due


class IgnoresLabels(MemoryStore):
    async def count(self, query, cursor):
        return await super().count(query._replace(label=None), cursor)


class ReadsWithoutBound(MemoryStore):
    async def read_inbox(self, record, start, stop):
        read = super().read_inbox
        return [text for n in range(start, stop) for text in await read(record, n, n + 1)]


@pytest.mark.parametrize(
    "faulty",
    [
        IgnoresTheInbox,
        IgnoresTheIncarnation,
        ReadsOnePageOfResults,
        RoundsTimes,
        FoldsCase,
        IgnoresPriorities,
        IgnoresLabels,
        ReadsWithoutBound,
    ],
)
async def test_contract_catches_a_faulty_store(faulty):
    with pytest.raises(AssertionError, match="expected"):
        for check in CHECKS:
            await check(faulty())


async def test_messages_are_given_up_as_a_run_restarts_or_a_queue_is_read(stage, run):
    before = (await stage.store.load("run"))._replace(inbox=3, inbox_read=1)
    read_on = before._replace(inbox_read=2)
    assert not gives_up_messages(before, read_on)
    assert gives_up_messages(before._replace(incarnation="earlier"), before)
    assert gives_up_messages(before._replace(kind="event"), read_on._replace(kind="event"))
