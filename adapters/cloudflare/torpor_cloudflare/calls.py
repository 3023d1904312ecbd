"""Calling a method of another object. A call and its reply each cross as one JSON text.

A record or a query crosses as the list of its fields. During a deploy, the two ends may be of
neighbouring builds. Fields are only ever appended, so each end reads those that it knows.
"""

import json
from typing import Any

from torpor.model.errors import NewerFormat
from torpor.model.store import Query, Record
from torpor_cloudflare.storage import unavailable_on_error


async def call(namespace: Any, name: str, method: str, *args: Any) -> Any:
    """Named tuples in the result come back as lists."""
    tagged = [{type(arg).__name__: arg} if isinstance(arg, Record | Query) else arg for arg in args]
    with unavailable_on_error():
        # A stub belongs to one request, and is broken for good by one error, so none is kept.
        reply = await namespace.getByName(name).answer(json.dumps([method, tagged]))
    result, refusal = json.loads(reply)
    if refusal:
        raise NewerFormat(refusal)
    return result


async def answer(target: object, request: str) -> tuple[str, str]:
    """The method that was called, and the reply."""
    method, args = json.loads(request, object_hook=_untag)
    try:
        return method, json.dumps([await getattr(target, method)(*args), None])
    except NewerFormat as error:  # Any other error is worth another try.
        return method, json.dumps([None, str(error)])


def read_record(fields: list[Any]) -> Record:
    """A record that has crossed."""
    record = Record(*fields[: len(Record._fields)])
    return record._replace(labels=tuple(record.labels))


def _untag(tagged: dict[str, Any]) -> Record | Query:
    [(name, fields)] = tagged.items()
    return read_record(fields) if name == "Record" else Query(*fields[: len(Query._fields)])
