"""Where a call was made, and what the code there does with its result."""

import bisect
import dis
import functools
import os
import sys
import zlib
from types import CodeType, FrameType
from typing import NamedTuple

Site = tuple[CodeType, int]
"""Where a call was made: the code, and the offset of the instruction."""

frame_at = sys._getframe
"""The frame that is so many calls above the one that asks."""


def site_of(frame: FrameType) -> Site:
    """Where the frame is now."""
    return frame.f_code, frame.f_lasti


def describe_site(site: Site) -> str:
    """Such as "shop.py:12"."""
    code, offset = site
    line = next((n for start, end, n in code.co_lines() if start <= offset < end), None)
    return f"{os.path.basename(code.co_filename)}:{line or code.co_firstlineno}"  # noqa: PTH119


@functools.lru_cache(maxsize=4096)
def discards_result(site: Site) -> bool:
    """Whether the call is a statement of its own, so that nothing can ever await it."""
    return _operation_after(site) == "POP_TOP"


@functools.lru_cache(maxsize=4096)
def is_awaited_at_once(site: Site) -> bool:
    """Whether the call is written as `await call()`."""
    return _operation_after(site) == "GET_AWAITABLE"


@functools.lru_cache(maxsize=4096)
def is_used_at_once(site: Site) -> bool:
    """Whether the call is written as `call().name`, so that nothing keeps its result."""
    return _operation_after(site) in ("LOAD_METHOD", "LOAD_ATTR")


@functools.lru_cache(maxsize=4096)
def assigned_free_variables(code: CodeType) -> frozenset[str]:
    """The variables of enclosing functions that this code itself assigns or deletes."""
    changes = ("STORE_DEREF", "DELETE_DEREF")
    names = (op.argval for op in dis.get_instructions(code) if op.opname in changes)
    return frozenset(names).intersection(code.co_freevars)


def _operation_after(site: Site) -> str:
    code, offset = site
    later = (op.opname for op in dis.get_instructions(code) if op.offset > offset)
    return next(name for name in later if name != "EXTENDED_ARG")


def argument_count(frame: FrameType) -> int | None:
    """How many arguments the call that the frame is making has. None if it unpacks them."""
    ops = (op for op in dis.get_instructions(frame.f_code) if op.offset <= frame.f_lasti)
    *_, call = ops
    return call.arg if call.opname in ("PRECALL", "CALL", "CALL_KW") else None


class Statement(NamedTuple):
    """A simple statement, or the head of a compound one."""

    end: int
    """The offset of its last instruction."""
    label: str
    """A digest of its names and constants. Layout, comments and its place are no part of it."""
    returns: bool


def statement_at(site: Site) -> Statement:
    """The statement that makes this call."""
    code, offset = site
    statements = statements_of(code)
    index = bisect.bisect_left(statements, offset, key=lambda statement: statement.end)
    return statements[min(index, len(statements) - 1)]


@functools.lru_cache(maxsize=1024)
def statements_of(code: CodeType) -> list[Statement]:
    """In order, and without those of the functions that it defines."""
    statements = []
    words: list[object] = []
    for op in dis.get_instructions(code):
        own_words = _words_of(op)
        # From Python 3.13, a store may share an instruction with the next load on its line.
        next_words = [own_words.pop()] if op.opname == "STORE_FAST_LOAD_FAST" else []
        words += own_words
        if op.opname.startswith(_ENDS_OF_STATEMENTS):
            label = f"{zlib.crc32(ascii(words).encode()):08x}"
            statements.append(Statement(op.offset, label, op.opname.startswith("RETURN")))
            words = next_words
    return statements


_ENDS_OF_STATEMENTS = ("STORE_", "POP_TOP", "POP_JUMP", "RETURN_", "RAISE_", "RERAISE")


def _words_of(op: dis.Instruction) -> list[object]:
    if not op.opname.startswith(("LOAD_", "STORE_")):
        return []
    values = op.argval if isinstance(op.argval, tuple) else [op.argval]
    return [value for value in values if isinstance(value, str | float) or _is_short_int(value)]


def _is_short_int(value: object) -> bool:
    return isinstance(value, int) and value.bit_length() <= 64
