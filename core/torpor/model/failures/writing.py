"""Turns an exception into JSON.

It is walked twice. The first walk only finds its credentials and the objects that cannot be stored,
so that the second can keep both out of every text, wherever they were first seen.
"""

import contextlib
import json
import traceback
from collections import deque
from typing import Any

from torpor.model.failures import boto
from torpor.model.failures.exchanges import take_urllib_body
from torpor.model.failures.lost import cut
from torpor.model.failures.parts import PartEncoder, has_loss
from torpor.model.failures.redaction import Redactor
from torpor.model.failures.summary import MAX_TEXT, ORIGINAL_NAME, TRACEBACK_NOTE, clip
from torpor.model.values.classes import Finder, is_instance, name_of
from torpor.model.values.encoding import Json, encode, size_of
from torpor.model.values.records import slots_of
from torpor.model.values.scopes import is_local

MAX_NESTING = 10
UNICODE_PARTS = ("encoding", "object", "start", "end", "reason")

_PASSED_UP = "\nIt was then raised again:\n"
_PACKAGE = __file__.removesuffix("writing.py")[: -len("model/failures/")]
_MAX_ITEMS = 100
_MAX_INNER = 200
_MAX_SURVEYED = 1000
_BUDGET = 512 * 1024
_LEFT_OUT = ("obj", "exceptions", "message", *UNICODE_PARTS)
_HTTP_CLIENTS = {"aiohttp", "botocore", "httpx", "httpx2", "requests", "urllib", "urllib3"}


def encode_error(exc: BaseException) -> Json:
    """The stored form of an exception, with no credential in it. Never raises."""
    redactor = Redactor()
    _Survey(redactor).search(exc)
    redactor.is_learning = False
    return _Writer(redactor).write(exc)


def lineage(cls: type) -> list[str]:
    """The names of the class and its bases, but for those that are made at run time."""
    bases = (base for base in cls.__mro__ if issubclass(base, BaseException))
    return [name_of(b) for b in bases if is_local(b) or Finder().find(name_of(b)) is b]


class _Writer:
    """Shares one budget of bytes among an exception and all that are inside it."""

    def __init__(self, redactor: Redactor) -> None:
        self.left = _BUDGET
        self._redactor = redactor
        self._parts = PartEncoder(redactor, self._inner)
        self._path: list[BaseException] = []
        self._inner_count = 0

    def write(self, exc: BaseException, with_traceback: bool = True) -> Json:
        cls = type(exc)
        data: dict[str, Json] = {
            "format": 2,
            "name": clip(_printed(vars(exc).get(ORIGINAL_NAME, cls.__name__)), 200),
            "classes": lineage(cls),
            "message": self._text(_printed(exc)),
        }
        self.left -= size_of(data["classes"]) + 200
        self._path.append(exc)
        steps = [self._add_state, self._add_library_state, self._add_cause]
        for add in [self._add_traceback, *steps] if with_traceback else steps:
            with contextlib.suppress(Exception):
                add(exc, data)
        if isinstance(exc, BaseExceptionGroup):
            data["args"] = [self._text(exc.message)]
            data["members"] = self._members(exc, with_traceback)
        self._path.pop()
        return data

    def _inner(self, exc: BaseException) -> Json:
        """An exception that another holds. Raises if it holds itself, or there is no room."""
        is_cycle = any(exc is outer for outer in self._path)
        is_full = self.left <= 0 or self._inner_count >= _MAX_INNER
        if is_cycle or is_full or len(self._path) > MAX_NESTING:
            raise OverflowError
        self._inner_count += 1
        return self.write(exc, with_traceback=False)

    def _members(self, group: BaseExceptionGroup[Any], with_traceback: bool) -> list[Json]:
        members: list[Json] = []
        kinds: set[type] = set()
        for member in group.exceptions:
            while len(self._path) > MAX_NESTING and isinstance(member, BaseExceptionGroup):
                member = member.exceptions[0]
            # Past the budget, one of each class is kept, so that the same `except*` clauses run.
            if self.left > 0 or not members or (type(member) not in kinds and self.left > -_BUDGET):
                members.append(self.write(member, with_traceback))
                kinds.add(type(member))
        return members

    def _text(self, text: str) -> str:
        limit = MAX_TEXT if self.left > MAX_TEXT else 100
        # With a margin, so that a credential is not parted from the name before it.
        text = clip(self._redactor.hide(text, lambda whole: clip(whole, limit + MAX_TEXT)), limit)
        self.left -= size_of(text)
        return text

    def _part(self, value: Any, name: str = "") -> Json:
        left = self.left
        room = max(left // 2, 200)
        depth = 5 * (len(self._path) - 1)
        data = self._parts.encode(name, value, room, depth)
        is_lost = type(data) is dict and data.get("$") == "lost"
        if isinstance(value, str) and (is_lost or size_of(data) > room):
            data = encode(self._redactor.hide(value, lambda whole: cut(whole, room // 8)))
        elif size_of(data) > room:
            data = self._parts.lose(value)
        self.left = left - size_of(data)
        return data

    def _add_traceback(self, exc: BaseException, data: dict[str, Json]) -> None:
        summary = traceback.TracebackException.from_exception(exc, compact=True)
        earlier = [note for note in _notes(exc) if note.startswith(TRACEBACK_NOTE)]
        queue = [summary]
        while queue:
            item = queue.pop()
            item.stack[:] = [f for f in item.stack if not f.filename.startswith(_PACKAGE)]
            queue += filter(None, [item.__cause__, item.__context__, *(item.exceptions or ())])
        if earlier:
            frames = "".join(summary.stack.format())
            text = earlier[0].removeprefix(TRACEBACK_NOTE) + (_PASSED_UP + frames if frames else "")
        else:
            text = "".join(summary.format())
        data["traceback"] = self._text(text.rstrip())

    def _add_state(self, exc: BaseException, data: dict[str, Json]) -> None:
        if notes := [note for note in _notes(exc) if not note.startswith(TRACEBACK_NOTE)]:
            data["notes"] = [self._text(note) for note in notes[:_MAX_ITEMS]]
        if not isinstance(exc, BaseExceptionGroup):
            args = data["args"] = [self._part(arg) for arg in exc.args[:_MAX_ITEMS]]
            if len(args) == 1 and type(args[0]) is dict and args[0].get("$") == "lost":
                args[0]["text"] = data["message"]  # The exception prints as its argument does.
        if attributes := _attributes(exc):
            data["attributes"] = {name: self._part(item, name) for name, item in attributes.items()}

    def _add_library_state(self, exc: Any, data: dict[str, Json]) -> None:
        """What handlers read from a library's error, and is not among its attributes."""
        if is_instance(exc, "pydantic_core", "ValidationError"):
            data["pydantic"] = self._validation_errors(exc, "input_value=" in data["message"])
        elif is_instance(exc, "urllib.error", "HTTPError"):
            body = encode(take_urllib_body(exc, self._redactor))
            data["urllib_body"] = body if size_of(body) < self.left else None
            self.left -= size_of(data["urllib_body"])
        elif (service := boto.service_of(type(exc))) is not None:
            data["aws_service"] = service

    def _validation_errors(self, exc: Any, with_inputs: bool) -> Json:
        """The class cannot be rebuilt without them, so inputs that do not fit are left out."""

        def errors(shown: bool) -> Json:
            lines = json.loads(exc.json(include_url=False, include_input=shown))[:_MAX_ITEMS]
            return self._part([exc.title, lines, shown])

        left = self.left
        with contextlib.suppress(ValueError):  # An input is binary, or contains itself.
            if with_inputs and not has_loss(whole := errors(shown=True)):
                return whole
        self.left = left
        return errors(shown=False)

    def _add_cause(self, exc: BaseException, data: dict[str, Json]) -> None:
        if exc.__cause__ is not None:
            data["cause"] = self._inner(exc.__cause__)


class _Survey(_Writer):
    """Teaches the redactor. It also visits each `__context__`, whose text a traceback shows."""

    def __init__(self, redactor: Redactor) -> None:
        super().__init__(redactor)
        self._queue: deque[BaseException] = deque()

    def search(self, first: BaseException) -> None:
        seen: dict[int, BaseException] = {}
        self._queue.append(first)
        while self._queue and len(seen) < _MAX_SURVEYED:
            exc = self._queue.popleft()
            if id(exc) in seen:
                continue
            seen[id(exc)] = exc
            self.left = _BUDGET
            self._path = [exc]
            steps = (self._add_urls, self._add_requests, self._add_state, self._add_library_state)
            for add in steps:
                with contextlib.suppress(Exception):
                    add(exc, {"message": ""})
            self._queue += (link for link in (exc.__cause__, exc.__context__) if link is not None)
            self._queue += exc.exceptions if isinstance(exc, BaseExceptionGroup) else ()
        # This and its encoder are a cycle, which must not keep the errors and all their frames.
        self._path.clear()
        self._queue.clear()

    def _inner(self, exc: BaseException) -> Json:
        self._queue.append(exc)
        return None

    def _add_urls(self, exc: BaseException, data: dict[str, Json]) -> None:
        """Some clients' errors hold the URL of their request, but not the request."""
        if not _HTTP_CLIENTS & {base.__module__.partition(".")[0] for base in type(exc).__mro__}:
            return
        attributes = _attributes(exc)
        if isinstance(attributes.get("kwargs"), dict):
            attributes |= attributes["kwargs"]
        for name, value in attributes.items():
            if isinstance(value, str) and name.endswith(("url", "location", "filename")):
                self._redactor.learn_url(value)

    def _add_requests(self, exc: BaseException, data: dict[str, Json]) -> None:
        """Others hold neither, but the client's own frames in the traceback still do."""
        for frame, _ in traceback.walk_tb(exc.__traceback__):
            if frame.f_globals.get("__name__", "").partition(".")[0] not in _HTTP_CLIENTS:
                continue
            for name in ("req", "request", "headers"):
                self._part(frame.f_locals.get(name), name)
            if isinstance(url := frame.f_locals.get("url"), str):
                self._redactor.learn_url(url)


def _printed(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def _notes(exc: BaseException) -> list[str]:
    notes = vars(exc).get("__notes__")
    return [note for note in notes if type(note) is str] if type(notes) is list else []


def _attributes(exc: BaseException) -> dict[str, Any]:
    state = dict(vars(exc))
    cls: Any = type(exc)
    for name, slot in slots_of(cls).items():
        value = getattr(exc, name, None)
        # An OSError prints a filename of None, and AttributeError.obj can be anything.
        if slot.__objclass__.__module__ == "builtins" and (value is None or name in _LEFT_OUT):
            continue
        if hasattr(exc, name):
            state[name] = value
    if is_instance(exc, "urllib.error", "HTTPError"):
        # Its connection, and the methods of it that it has cached.
        state = {name: item for name, item in state.items() if not hasattr(item, "__wrapped__")}
        for name in ("fp", "file", "name", "_closer"):
            state.pop(name, None)
    names = [n for n in state if type(n) is str and len(n) < 200 and not n.startswith("__")]
    return {name: state[name] for name in names[:_MAX_ITEMS]}
