"""Processes that open one store at the same moment, and then commit to the same records."""

import subprocess
import sys

COUNTER = """
import asyncio, sys
from torpor.testing.contract import new_record, successor
from torpor_sql import postgres, sqlite

async def count(store, id, name):
    await store.create(new_record(id=id), None)
    for n in range(15):
        while True:
            record = await store.load(id)
            if await store.commit(record, successor(record, name), name, check_inbox=False):
                break

async def main(url, name):
    store = await (sqlite if url.startswith("sqlite") else postgres).open_store(url)
    ids = "abcd" if int(name) % 2 else "dcba"
    await asyncio.gather(*(count(store, id, name) for id in ids))
    await store.close()

print(flush=True)
sys.stdin.read()
asyncio.run(main(*sys.argv[1:]))
"""


async def race(url, opened):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    names = list("01234")
    children = [subprocess.Popen([sys.executable, "-c", COUNTER, url, n], **pipes) for n in names]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.close()
    assert [child.wait() for child in children] == [0] * len(names)
    store = await opened(url)
    for id in "abcd":
        record = await store.load(id)
        assert sorted(await store.read_journal(record, 0, record.pages)) == sorted(names * 15)
