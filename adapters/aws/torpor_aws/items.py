"""Reading and writing one DynamoDB table's items as plain dicts."""

import asyncio
import math
import random
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from torpor.model.errors import StoreUnavailable
from torpor_aws.layout import Item
from torpor_aws.services import Services

T = TypeVar("T")

_BATCH_TRIES = 8


class Write(NamedTuple):
    """One write, as TransactWriteItems takes it."""

    action: str
    request: dict[str, Any]


def put(item: Item, when: str | None = None, **values: Any) -> Write:
    """Replace an item, if the condition `when` holds. `values` fill in its `:names`."""
    return Write("Put", {"Item": _pack(item), **_expressions(values, ConditionExpression=when)})


def update(key: Item, changes: Item, when: str, **values: Any) -> Write:
    """A change to None removes the attribute."""
    kept = {name: value for name, value in changes.items() if value is not None}
    action = "SET " + ", ".join(f"#{name} = :new_{name}" for name in kept)
    gone = [f"#{name}" for name in changes if name not in kept]
    if gone:
        action += " REMOVE " + ", ".join(gone)
    values |= {f"new_{name}": value for name, value in kept.items()}
    expressions = _expressions(values, UpdateExpression=action, ConditionExpression=when)
    return Write("Update", {"Key": _pack(key), **expressions})


def delete(key: Item, when: str | None = None, **values: Any) -> Write:
    """Remove an item, if the condition `when` holds."""
    return Write("Delete", {"Key": _pack(key), **_expressions(values, ConditionExpression=when)})


def size_of(item: Item) -> int:
    """The most bytes that DynamoDB bills for the item. A number takes one for two digits."""
    size = 0
    for name, value in item.items():
        if isinstance(value, int | float):
            size += len(name) + math.ceil(len(repr(value)) / 2) + 2
        elif value is not None:
            size += len(name) + len(value.encode() if isinstance(value, str) else value)
    return size


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but a failure leaves no call running: Lambda would freeze it half done."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results  # type: ignore[return-value]


async def back_off(tries: int) -> None:
    """Pause for a random time, which grows with `tries` up to a second."""
    await asyncio.sleep(random.uniform(0, min(0.01 * 2**tries, 1)))


class Items:
    """One table. Reads are consistent, unless they are of an index or ask not to be."""

    def __init__(self, services: Services, table: str) -> None:
        self.services = services
        self.table = table

    async def get(self, key: Item) -> Item | None:
        reply = await self._call(
            "GetItem", TableName=self.table, Key=_pack(key), ConsistentRead=True
        )
        return _unpack(reply["Item"]) if "Item" in reply else None

    async def get_many(self, keys: list[Item]) -> list[Item]:
        """Those of up to 100 items that exist, in any order."""
        found: list[Item] = []
        left = {self.table: {"Keys": [*map(_pack, keys)], "ConsistentRead": True}}
        tries = 0
        while True:
            reply = await self._call("BatchGetItem", RequestItems=left)
            found += map(_unpack, reply["Responses"].get(self.table, []))
            left = reply.get("UnprocessedKeys")
            if not left:
                return found
            left[self.table]["ConsistentRead"] = True
            tries += 1
            await back_off(tries)

    async def write(self, *writes: Write) -> None:
        """All of them, or else `Refused`. More than one costs double."""
        requests = [(action, {"TableName": self.table, **request}) for action, request in writes]
        if len(requests) == 1:
            await self._call(f"{requests[0][0]}Item", **requests[0][1])
        else:
            await self._call("TransactWriteItems", TransactItems=[dict([r]) for r in requests])

    async def delete_many(self, keys: list[Item]) -> None:
        """Remove the items, in batches and with no condition."""
        await together(self._delete_batch(keys[at : at + 25]) for at in range(0, len(keys), 25))

    async def query(
        self,
        where: str,
        *,
        index: str | None = None,
        limit: int | None = None,
        backwards: bool = False,
        after: Item | None = None,
        is_consistent: bool = True,
        is_last_reply: Callable[[list[Item]], bool] = lambda items: False,
        **values: Any,
    ) -> list[Item]:
        """All that match, or the first `limit`, however many requests that takes.

        A reply holds up to a megabyte. `is_last_reply` sees each, and can end the query early.
        """
        request: dict[str, Any] = {
            "TableName": self.table,
            "ScanIndexForward": not backwards,
            **({"IndexName": index} if index else {"ConsistentRead": is_consistent}),
            **({"ExclusiveStartKey": _pack(after)} if after else {}),
            **_expressions(values, KeyConditionExpression=where),
        }
        found: list[Item] = []
        while limit is None or len(found) < limit:
            if limit is not None:
                request["Limit"] = limit - len(found)
            reply = await self._call("Query", **request)
            items = [*map(_unpack, reply["Items"])]
            found += items
            if is_last_reply(items) or "LastEvaluatedKey" not in reply:
                break
            request["ExclusiveStartKey"] = reply["LastEvaluatedKey"]
        return found

    async def _delete_batch(self, keys: list[Item]) -> None:
        left = {self.table: [{"DeleteRequest": {"Key": _pack(key)}} for key in keys]}
        for tries in range(_BATCH_TRIES):
            reply = await self._call("BatchWriteItem", RequestItems=left)
            left = reply.get("UnprocessedItems")
            if not left:
                return
            await back_off(tries + 1)
        raise StoreUnavailable(f'DynamoDB keeps throttling the table "{self.table}".')

    async def _call(self, operation: str, **request: Any) -> Any:
        on = f'the DynamoDB table "{self.table}"'
        return await self.services.call("dynamodb", operation, on, **request)


def _expressions(values: Item, **given: str | None) -> dict[str, Any]:
    """DynamoDB refuses a name or a value that no expression uses."""
    request: dict[str, Any] = {name: text for name, text in given.items() if text}
    text = " ".join(request.values())
    names = re.findall(r"#(\w+)", text)
    if names:
        request["ExpressionAttributeNames"] = {f"#{name}": name for name in names}
    used = re.findall(r":(\w+)", text)
    if used:
        request["ExpressionAttributeValues"] = _pack({f":{name}": values[name] for name in used})
    return request


def _pack(item: Item) -> dict[str, Any]:
    def pack(value: Any) -> dict[str, Any]:
        if isinstance(value, int | float):
            return {"N": repr(value)}
        return {"S" if isinstance(value, str) else "B": value}

    return {name: pack(value) for name, value in item.items() if value is not None}


def _unpack(item: dict[str, Any]) -> Item:
    def unpack(kind: str, value: Any) -> Any:
        if kind == "N":
            return int(value) if value.isdigit() else float(value)
        return value

    return {name: unpack(*next(iter(typed.items()))) for name, typed in item.items()}
