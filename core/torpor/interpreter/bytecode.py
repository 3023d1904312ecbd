"""Where a call was made, and what the code there does with its result."""

import dis
import functools
import os
import sys
from types import CodeType, FrameType

Site = tuple[CodeType, int]
"""Where a call was made: the code, and the offset of the instruction."""

frame_at = sys._getframe
"""The frame that is so many calls above the one that asks."""


def site_of(frame: FrameType) -> Site:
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
def assigned_free_variables(code: CodeType) -> frozenset[str]:
    """The variables of enclosing functions that this code itself assigns or deletes."""
    changes = ("STORE_DEREF", "DELETE_DEREF")
    names = (op.argval for op in dis.get_instructions(code) if op.opname in changes)
    return frozenset(names).intersection(code.co_freevars)


def _operation_after(site: Site) -> str:
    code, offset = site
    later = (op.opname for op in dis.get_instructions(code) if op.offset > offset)
    return next(name for name in later if name != "EXTENDED_ARG")
