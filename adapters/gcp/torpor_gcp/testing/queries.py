"""Firestore's structured queries: which index one needs, and what it gives."""

import functools
import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

from google.cloud.firestore_v1.types import StructuredQuery

from torpor_gcp.documents import Index
from torpor_gcp.testing.service import require

_NAME = "__name__"
_RANKS = {"integer_value": 1, "double_value": 1, "string_value": 2, "reference_value": 3}
_RANGES = {
    "LESS_THAN": operator.lt,
    "LESS_THAN_OR_EQUAL": operator.le,
    "GREATER_THAN": operator.gt,
    "GREATER_THAN_OR_EQUAL": operator.ge,
}
_ARRAYS = ("ARRAY_CONTAINS", "ARRAY_CONTAINS_ANY")
_LISTS = ("IN", "ARRAY_CONTAINS_ANY")


class Query:
    """One StructuredQuery. Raises `Refusal` if it is invalid, or is not supported here."""

    def __init__(self, message: Any) -> None:
        plain = len(message.from_) == 1 and not message.from_[0].all_descendants
        _supports(plain and not message.offset, "collection groups or offsets")
        _supports(not message.HasField("end_at"), "end_at")
        self.collection: str = message.from_[0].collection_id
        self._message = message
        self._filters = _flatten(message.where) if message.HasField("where") else []
        self._orders = [
            (each.field.field_path, each.direction == StructuredQuery.Direction.DESCENDING)
            for each in message.order_by
        ]
        ordered = [field for field, _ in self._orders]
        descending = bool(self._orders) and self._orders[-1][1]
        ranged = sorted({field for field, op, _ in self._filters if op in _RANGES} - {_NAME})
        self._orders += [(field, descending) for field in (*ranged, _NAME) if field not in ordered]
        disjunctions = 1
        for _, op, value in self._filters:
            disjunctions *= len(value.array_value.values) if op in _LISTS else 1
        require(1 <= disjunctions <= 30, "A query may have from 1 to 30 disjunctions.")
        require(message.limit.value >= 0, "The limit must not be negative.")

    def is_served(self, indexes: Collection[Index], automatic: bool) -> bool:
        """`automatic` says whether the collection has its single-field indexes."""
        fixed = {(field, op in _ARRAYS) for field, op, _ in self._filters if op not in _RANGES} - {
            (_NAME, False)
        }
        *sorts, (_, descending) = self._orders
        if descending != (bool(sorts) and sorts[-1][1]):
            return False
        if not (fixed or sorts) or (automatic and (not sorts or (len(sorts) == 1 and not fixed))):
            return True
        tail = [(f, "order=descending" if down else "order=ascending") for f, down in sorts]
        return any(
            collection == self.collection
            and {(f, how.startswith("array")) for f, how in fields[: len(fixed)]} == fixed
            and [*fields[len(fixed) :]] == tail
            for collection, fields in indexes
        )

    def run(self, documents: Iterable[Any]) -> list[Any]:
        """The documents that the query gives, in its order."""
        message = self._message
        tests = [_test(*each) for each in self._filters]
        matches = (each for each in documents if all(test(each) for test in tests))
        rows = [([_key_of(each, field) for field, _ in self._orders], each) for each in matches]
        rows = [row for row in rows if None not in row[0]]  # An index has no entry for those.
        if message.HasField("start_at"):
            cursor = [*map(_key, message.start_at.values)]
            least = 0 if message.start_at.before else 1
            rows = [row for row in rows if self._compare(row[0], cursor) >= least]
        by_order = functools.cmp_to_key(self._compare)
        rows.sort(key=lambda row: by_order(row[0]))
        limit = message.limit.value if message.HasField("limit") else None
        return [self._project(document) for _, document in rows[:limit]]

    def _compare(self, one: list[Any], other: list[Any]) -> int:
        for a, b, (_, descending) in zip(one, other, self._orders, strict=False):
            if a != b:
                return -1 if (a < b) != descending else 1
        return 0

    def _project(self, document: Any) -> Any:
        wanted = {field.field_path for field in self._message.select.fields}
        if not wanted:
            return document
        fields = {name: value for name, value in document.fields.items() if name in wanted}
        return type(document)(name=document.name, fields=fields, update_time=document.update_time)


def _supports(condition: object, what: str) -> None:
    require(condition, f"This stand-in for Firestore does not support {what}.", "UNIMPLEMENTED")


def _flatten(where: Any) -> list[tuple[str, str, Any]]:
    if where.HasField("field_filter"):
        given = where.field_filter
        op = StructuredQuery.FieldFilter.Operator(given.op).name
        _supports(op in ("EQUAL", *_RANGES, *_ARRAYS, *_LISTS), op)
        return [(given.field.field_path, op, given.value)]
    _supports(where.composite_filter.op == StructuredQuery.CompositeFilter.Operator.AND, "OR")
    return [each for inner in where.composite_filter.filters for each in _flatten(inner)]


def _test(field: str, op: str, value: Any) -> Callable[[Any], bool]:
    if op in _RANGES:
        bound = _key(value)
        return lambda document: bool(
            (key := _key_of(document, field)) and key[0] == bound[0] and _RANGES[op](key, bound)
        )
    wanted = {*map(_key, value.array_value.values if op in _LISTS else [value])}
    if op in _ARRAYS:
        return lambda document: (
            field in document.fields
            and not wanted.isdisjoint(map(_key, document.fields[field].array_value.values))
        )
    return lambda document: _key_of(document, field) in wanted


def _key_of(document: Any, field: str) -> tuple[int, Any] | None:
    if field == _NAME:
        return _RANKS["reference_value"], document.name
    return _key(document.fields[field]) if field in document.fields else None


def _key(value: Any) -> tuple[int, Any]:
    kind = value.WhichOneof("value_type")
    _supports(kind in _RANKS, f"queries on a {kind}")
    held = getattr(value, kind)
    # Queries see only the start of a long string.
    return _RANKS[kind], held.encode()[:1500] if kind == "string_value" else held
