"""Rebuilds a stored exception, without running its constructor. The data may be malformed."""

import contextlib
import sys
from typing import Any

from torpor.model.failures import boto
from torpor.model.failures.exchanges import restore_urllib_body
from torpor.model.failures.lost import NOT_STORED
from torpor.model.failures.parts import PartDecoder
from torpor.model.failures.summary import (
    MAX_TEXT,
    ORIGINAL_NAME,
    TRACEBACK_NOTE,
    clip,
    error_traceback,
    field,
)
from torpor.model.failures.writing import MAX_NESTING, UNICODE_PARTS, lineage
from torpor.model.values.classes import Finder, short_name
from torpor.model.values.encoding import Json
from torpor.model.values.hints import Hint
from torpor.model.values.records import put
from torpor.model.values.scopes import is_local

_IMMUTABLE_TYPE = 1 << 8


def decode_error(data: Json, hint: Hint | None = None) -> BaseException:
    """Never raises. A class that cannot be found or built gives way to its nearest base."""
    return _Reader(data, Finder(hint), 0).read()


class _Reader:
    """Reads one exception. Each that is inside it has a reader of its own."""

    def __init__(self, data: Json, finder: Finder, nesting: int) -> None:
        self._data = data
        self._finder = finder
        self._nesting = nesting
        self._name: str = field(data, "name", str)
        self._message: str = field(data, "message", str)
        members = field(data, "members", list) if nesting <= MAX_NESTING else []
        self._members = [self._inner(member) for member in members]

    def read(self) -> BaseException:
        exc = self._as_nearest_class()
        notes = [note for note in field(self._data, "notes", list) if type(note) is str]
        if text := error_traceback(self._data):
            notes.append(TRACEBACK_NOTE + text)
        if self._name and self._name != type(exc).__name__:
            vars(exc)[ORIGINAL_NAME] = self._name
        if notes:
            vars(exc)["__notes__"] = notes
        if cause := field(self._data, "cause", dict):
            # Not by assignment, which a frozen dataclass refuses.
            BaseException.__setattr__(exc, "__cause__", self._inner(cause))
        return exc

    def _inner(self, data: Json) -> BaseException:
        if self._nesting > 2 * MAX_NESTING:
            return Exception(field(data, "message", str))
        return _Reader(data, self._finder, self._nesting + 1).read()

    def _part(self, data: Json, name: str = "args") -> Any:
        try:
            return PartDecoder(f"{self._name}.{name}", self._finder, self._inner).run(data)
        except Exception:
            return None

    def _as_nearest_class(self) -> BaseException:
        with contextlib.suppress(Exception):
            if "aws_service" in self._data:
                return self._build(boto.stand_in(self._data["aws_service"], self._name))
        names = field(self._data, "classes", list)
        for index, name in enumerate(names):
            with contextlib.suppress(Exception):
                cls = self._finder.find(name) or _moved(names[index:])
                if cls is not None and issubclass(cls, BaseException):
                    return self._build(cls)
        return Exception(self._message)

    def _build(self, cls: Any) -> BaseException:
        if "pydantic" in self._data and cls is sys.modules["pydantic_core"].ValidationError:
            exc = _validation_error(*self._part(self._data["pydantic"], "errors()"))
            self._restore_attributes(exc)
            return exc
        exc = self._instance(cls)
        try:
            shown = clip(str(exc), MAX_TEXT)
        except Exception:
            shown = None
        shows_a_loss = "format" in self._data and NOT_STORED in (shown or "")
        if shown is None or (shows_a_loss and shown != self._message):
            # Its __str__ needs something that could not be stored.
            message = self._message
            namespace = {"__str__": lambda _: message, "__module__": cls.__module__}
            exc = self._instance(type(cls.__name__, (cls,), namespace))
            shown = clip(message, MAX_TEXT)
        if shown != self._message and cls.__name__ != self._data.get("name") and not self._members:
            exc.args = (self._message,)
        return exc

    def _instance(self, cls: Any) -> BaseException:
        args = tuple(self._part(arg) for arg in field(self._data, "args", list))
        # The class's own __new__ and __init__ may want other arguments than those in `args`.
        native = cls
        while not native.__flags__ & _IMMUTABLE_TYPE:
            native = native.__base__
        if issubclass(cls, BaseExceptionGroup):
            exc: BaseException = BaseExceptionGroup.__new__(cls, args[0], self._members)
            args = (args[0], self._members)
        else:
            exc = native.__new__(cls)
        BaseException.__init__(exc, *args)
        is_unicode = native in (UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError)
        if is_unicode and not any(isinstance(arg, int) and arg < 0 for arg in args):
            with contextlib.suppress(TypeError, OverflowError):
                native.__init__(exc, *args)
        # C code trusts the parts of a UnicodeError, so only its own __init__ may set them.
        self._restore_attributes(exc, skipped=UNICODE_PARTS if is_unicode else ())
        with contextlib.suppress(Exception):
            if "urllib_body" in self._data:
                restore_urllib_body(exc, self._part(self._data["urllib_body"]))
            elif "httpx" in self._data:
                self._restore_format_1_exchange(exc, self._data["httpx"])
        return exc

    def _restore_attributes(self, exc: BaseException, skipped: tuple[str, ...] = ()) -> None:
        for name, item in field(self._data, "attributes", dict).items():
            if not (name.startswith("__") or name in skipped):
                with contextlib.suppress(Exception):
                    put(exc, name, self._part(item, name))

    def _restore_format_1_exchange(self, exc: BaseException, kept: dict[str, Json]) -> None:
        httpx = sys.modules["httpx"]
        request = vars(exc)["_request"] = httpx.Request(kept["method"], kept["url"])
        body = self._part(kept.get("body"))
        vars(exc)["response"] = httpx.Response(
            kept["status"], headers=kept["headers"], content=body, request=request
        )


def _moved(names: list[str]) -> type | None:
    """The only class, outside the standard library, with these names for itself and its bases."""
    wanted = [*map(short_name, names)]
    found = set()
    queue: list[type] = [BaseException]
    while queue:
        cls = queue.pop()
        queue += type.__subclasses__(cls)
        alike = cls.__name__ == wanted[0] and not is_local(cls)
        if alike and [*map(short_name, lineage(cls))] == wanted:
            found.add(cls)
    found = {c for c in found if c.__module__.partition(".")[0] not in sys.stdlib_module_names}
    return found.pop() if len(found) == 1 else None


def _validation_error(title: str, errors: list[dict[str, Any]], shown: bool) -> BaseException:
    core = sys.modules["pydantic_core"]
    title = clip(str(title), 200)  # Anything but clean text makes pydantic's Rust panic.

    def line(error: dict[str, Any]) -> dict[str, Any]:
        known = {"input": None} | error | {"loc": tuple(error["loc"])}
        with contextlib.suppress(Exception):
            rebuilt = core.ValidationError.from_exception_data(title, [known])
            if rebuilt.errors()[0]["msg"] == error["msg"]:
                return known
        return known | {"type": core.PydanticCustomError(error["type"], error["msg"])}

    exc: BaseException = core.ValidationError.from_exception_data(
        title, list(map(line, errors)), hide_input=not shown
    )
    return exc
