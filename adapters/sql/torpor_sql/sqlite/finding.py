"""The SQLite queries that find records: what is due, listings and counts.

Parameters are numbered, so that a statement can use one twice.
"""

import json
import re
from typing import get_args

from torpor.model.store import MAX_PRIORITY, MIN_PRIORITY, Due, Query, Status
from torpor_sql.rows import COLUMNS, Row, filters_of, start_of
from torpor_sql.sqlite.schema import Execute

_DUE_BY = "SELECT id, due_at FROM torpor_records WHERE app = ?1 AND due_at <= ?2"
_DUE = f"""
    {_DUE_BY} AND priority = 0 UNION ALL {_DUE_BY} AND priority <> 0 ORDER BY due_at LIMIT ?3"""
_DUE_WITHOUT_PRIORITY = f"{_DUE_BY} AND priority = 0 ORDER BY due_at LIMIT ?3"
_DUE_WITH_PRIORITY = """
    SELECT id, due_at FROM torpor_records INDEXED BY torpor_backlog
    WHERE app = ?1 AND due_at <= ?2 AND priority <> 0 AND priority = ?4 ORDER BY due_at LIMIT ?3"""
_MESSAGED = f"""
    SELECT {COLUMNS} FROM torpor_records INDEXED BY torpor_messaged
    WHERE messaged AND app = ?1 AND due_at > ?2 AND kind = 'run' AND status <> 'running'
    ORDER BY due_at LIMIT ?3"""

_LONGEST_PATTERN = 50
"""In bytes. It is a Durable Object's limit for `LIKE`."""

# In all that follow, parameters 1 to 7 are those of `_parameters`. In a listing, 8 and 9 are the
# cursor's place, and 10 is the limit.
_SEARCHED = "(?7 IS NULL OR id LIKE ?7 ESCAPE '!' AND (?6 IS NULL OR instr(lower(id), ?6)))"
_MATCHES = f"""
    {_SEARCHED} AND (?2 IS NULL OR app = ?2) AND (?3 IS NULL OR status = ?3)
    AND (?4 IS NULL OR workflow = ?4)"""

# One index serves every mix of app, workflow and status, so that a commit has only one to keep
# up. A lane is the part of it that has one value of each.
_STATUSES = ", ".join(f"('{status}')" for status in get_args(Status))
_LANES = f"""
    WITH statuses (status) AS (VALUES {_STATUSES}), lanes AS (
        SELECT kind, app, workflow, status FROM torpor_workflows CROSS JOIN statuses
        WHERE kind = ?1 AND app = coalesce(?2, app) AND status = coalesce(?3, status)
        AND workflow = coalesce(?4, workflow)
    )"""
_IN_LANE = """
    kind = lanes.kind AND app = lanes.app AND workflow = lanes.workflow AND status = lanes.status"""
_NEWEST_IN_LANES = f"""
    {_LANES} SELECT r.serial FROM lanes CROSS JOIN torpor_records r WHERE r.serial IN (
        SELECT serial FROM torpor_records
        WHERE {_IN_LANE} AND (created_at, serial) < (?8, ?9) AND {_SEARCHED}
        ORDER BY created_at DESC, serial DESC LIMIT ?10
    )
    ORDER BY r.created_at DESC, r.serial DESC LIMIT ?10"""

_LABELLED = f"""
    FROM torpor_labels l CROSS JOIN torpor_records ON serial = l.record
    WHERE l.label = ?5 AND l.kind = ?1 AND {_MATCHES}"""
_NEWEST_LABELLED = f"""
    SELECT serial {_LABELLED} AND (l.created_at, l.record) < (?8, ?9)
    ORDER BY l.created_at DESC, l.record DESC LIMIT ?10"""

_COUNT_IN_LANES = f"""
    {_LANES} SELECT total((SELECT count(*) FROM torpor_records WHERE {_IN_LANE}))
    FROM lanes WHERE ?7 IS NULL"""
_COUNT_LABELLED = f"SELECT count(*) {_LABELLED}"
# The index has no ids, and reading the table in order is faster than jumping to each row.
_IN_TABLE_ORDER = f"FROM torpor_records NOT INDEXED WHERE {_MATCHES} AND kind = ?1"
_COUNT_SEARCHED = f"SELECT count(*) {_IN_TABLE_ORDER}"
_FEW = 20_000
"""A search with fewer matches than this is sorted. With more, the index soon fills a page."""
_NEWEST_OF_FEW = f"""
    SELECT serial, count(*) OVER () FROM (SELECT serial, created_at {_IN_TABLE_ORDER} LIMIT ?8)
    ORDER BY created_at DESC, serial DESC LIMIT ?9"""


def due(execute: Execute, app: str, until: float, limit: int) -> list[Due]:
    """As `Store.due`."""
    return [Due(id, float(at)) for id, at in execute(_DUE, (app, until, limit))]


def backlog(execute: Execute, app: str, until: float, limit: int) -> list[Due]:
    """One priority at a time, so that it passes over no record that is due later."""
    found: dict[str, Due] = {}
    for priority in range(MAX_PRIORITY, MIN_PRIORITY - 1, -1):
        wanted = limit - len(found)
        if wanted <= 0:
            break
        if priority == 0:
            rows = execute(_DUE_WITHOUT_PRIORITY, (app, until, wanted))
        else:
            rows = execute(_DUE_WITH_PRIORITY, (app, until, wanted, priority))
        found |= {id: Due(id, float(at)) for id, at in rows}
    return [*found.values()]


def messaged(execute: Execute, app: str, after: float, limit: int) -> list[Row]:
    """The rows of `COLUMNS` for `TracksMessages.messaged`."""
    return [*execute(_MESSAGED, (app, after, limit))]


def newest(execute: Execute, query: Query, cursor: str | None, limit: int) -> list[Row]:
    """Up to `limit` rows of `LISTED_FIELDS`, from below the cursor."""
    # Later pages go by the index, so that all of them together read the table only once more.
    is_from_newest = cursor is None and query.before is None
    if query.search and query.kind == "run" and query.label is None and is_from_newest:
        found = execute(_NEWEST_OF_FEW, (*_parameters(query), _FEW, limit))
        if all(matches < _FEW for _, matches in found):
            listed = json.dumps([serial for serial, _ in found])
            return [*execute(_rows_of("SELECT value FROM json_each(?)"), (listed,))]
    serials = _NEWEST_IN_LANES if query.label is None else _NEWEST_LABELLED
    return [*execute(_rows_of(serials), (*_parameters(query), *start_of(query, cursor), limit))]


def _rows_of(serials: str) -> str:
    return f"""
        SELECT {COLUMNS}, serial FROM torpor_records WHERE serial IN ({serials})
        ORDER BY created_at DESC, serial DESC"""


def count(execute: Execute, query: Query) -> int:
    """How many records match, all in one statement."""
    if query.label is not None:
        select = _COUNT_LABELLED
    elif query.search:
        select = _COUNT_SEARCHED
    else:
        select = _COUNT_IN_LANES
    [(number,)] = execute(select, _parameters(query))
    return int(number)


def _parameters(query: Query) -> tuple[str | None, ...]:
    """Kind, app, status, workflow, label, a text for `instr`, and a pattern for `LIKE`.

    `LIKE` is three times as fast, but its pattern is short, and ends at a NUL. So it looks for the
    start of the search, and `instr` checks its finds only if there is more.
    """
    *filters, search = filters_of(query)
    if search is None:
        return *filters, None, None
    start = search.partition("\0")[0][:_LONGEST_PATTERN]
    while len(_pattern(start).encode()) > _LONGEST_PATTERN:
        start = start[:-1]
    return *filters, None if start == search else search, _pattern(start)


def _pattern(text: str) -> str:
    escaped = re.sub(r"[%_!]", r"!\g<0>", text)
    return f"%{escaped}%"
