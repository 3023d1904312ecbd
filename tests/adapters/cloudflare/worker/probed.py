"""The Worker under test: the real classes, and /probe/ routes to look inside and cause faults."""

import asyncio
import collections
import json
import traceback

import pyodide_js
import rig
from workers import Response
from workflows import app, brief

import torpor
import torpor_cloudflare
from torpor.model.store import Query
from torpor.testing import contract
from torpor_cloudflare.record_storage import IndexUpdate
from torpor_cloudflare.store import ObjectStore

tries = []


async def fail_once_then_open():
    tries.append(None)
    await asyncio.sleep(0.5)
    if len(tries) == 1:
        raise ConnectionError("The database is down.")
    yield len(tries)


pooled = torpor.App("pooled", lifespan=fail_once_then_open)


async def read_state():
    return torpor.current_step().state, torpor.current_step().attempt


@pooled.workflow
async def pool_user(ctx):
    return await ctx.run(read_state)


async def on_event(event, client):
    if hasattr(event, "cron"):
        await client.start(f"cron-{event.scheduledTime}", "mirror", event.cron)
    else:
        for message in event.messages:
            await client.start(message.id, "order", message.body)


_Default, _Record, _Index = torpor_cloudflare.entrypoints(app, brief, pooled, on_event=on_event)

broken = set()
"""The ids whose objects refuse calls, and "index" if the index does."""
counts = collections.Counter()


class TorporIndex(_Index):
    async def answer(self, request):
        method, args = json.loads(request)
        if method == "take":
            counts[f"told {args[0]}"] += 1
            if "index" in broken:
                raise RuntimeError("The index is down.")
        return await super().answer(request)


class TorporRecord(_Record):
    async def answer(self, request):
        counts[f"asked {self.ctx.id.name}"] += 1
        if self.ctx.id.name in broken:
            return json.dumps([None, "This object is broken."])
        return await super().answer(request)

    async def alarm(self, *args):
        counts[f"alarm {self.ctx.id.name}"] += 1
        await super().alarm(*args)

    async def probe(self, what, *args):
        storage = self.ctx.storage
        if what == "sql":
            return json.dumps(storage.sql.exec(*args).raw().toArray())
        return json.dumps(await getattr(storage, what)(*args))


class Default(_Default):
    async def fetch(self, request):
        _, found, name = request.url.partition("/probe/")
        if not found:
            return await super().fetch(request)
        try:
            result = await getattr(self, f"_{name}")(*json.loads(await request.text()))
        except Exception:
            return Response(traceback.format_exc(), status=500)
        return Response(json.dumps(result))

    async def _check(self, name):
        (check,) = (check for check in contract.CHECKS if check.__name__ == name)
        await check(ObjectStore(self.env))

    async def _store(self, method, *args):
        return await getattr(ObjectStore(self.env), method)(*args)

    async def _journal_sizes(self, sizes):
        store, record = ObjectStore(self.env), contract.new_record()
        await store.create(record, None)
        for size in sizes:
            before, record = record, contract.successor(record, "")
            await store.commit(before, record, "x" * size, check_inbox=False)
        read = []
        while len(read) < record.pages:
            read += map(len, await store.read_journal(record, len(read), record.pages))
        return read

    async def _tell(self, id, fields, gone):
        record = fields and contract.new_record(id=id, **fields)
        await ObjectStore(self.env).tell_index(IndexUpdate(id, record, gone, 0))

    async def _labelled(self, label):
        listing = await ObjectStore(self.env).list(Query(label=label), None, 9)
        return [record.id for record in listing.records]

    async def _object(self, id, *args):
        return json.loads(await self.env.TORPOR_RECORDS.getByName(id).probe(*args))

    async def _break(self, *names):
        broken.clear()
        broken.update(names)

    async def _timers(self):
        return rig.timers.size

    async def _compiled(self):
        return rig.compiled.split(",")

    async def _memory(self):
        return pyodide_js._module.HEAP8.length

    async def _count(self, key):
        return counts[key]
