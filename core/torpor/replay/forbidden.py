"""What a workflow's body may not use, and what to write in its place.

The tables list the lowest functions, through which the others go. `uuid4` and `secrets.token_hex`
are both found as `os.urandom`, and `Path.read_text` as `open`. A call belongs to the nearest caller
that is not one of the `GO_BETWEENS`.
"""

import sys
from datetime import date
from types import FrameType, ModuleType
from typing import NamedTuple

from torpor.interpreter.bytecode import argument_count
from torpor.replay.own_code import module_name


class Misuse(NamedTuple):
    """The words for one kind of forbidden call: what it does, and what to write in its place."""

    does: str
    """Completes "its body ..."."""
    right: str


CLOCK = Misuse("reads the clock, which shows another time on each replay", "ctx.now()")
SLEEP = Misuse("sleeps without parking, and would again on each replay", "await ctx.sleep(...)")
RANDOM = Misuse(
    "draws a random number, which is another on each replay",
    "ctx.random(), which has the methods of the random module",
)
UUID = Misuse("makes an id, which is another on each replay", "ctx.uuid()")
SECRET = Misuse(
    "draws random bytes, which are others on each replay",
    "ctx.uuid(), or await ctx.run(secrets.token_hex)",
)
ENVIRONMENT = Misuse(
    "uses the environment, which may differ on a replay",
    'await ctx.run(os.getenv, "NAME"), or read it in the step that needs it',
)
HOST = Misuse(
    "asks which machine, process or folder it is in, which may differ on a replay",
    "await ctx.run(fn), or ask in the step that needs it",
)
FILES = Misuse(
    "uses a file, and would again on each replay",
    "await ctx.run(fn, ...), with the file's use inside fn",
)
PROCESS = Misuse(
    "runs a program, and would again on each replay",
    "await ctx.run(fn, ...), with the program's run inside fn",
)

_BY_MODULE: list[tuple[str, Misuse, str]] = [
    ("time", CLOCK, "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns"),
    ("time", CLOCK, "process_time process_time_ns thread_time clock_gettime clock_gettime_ns"),
    ("time", CLOCK, "localtime gmtime ctime asctime strftime"),
    ("time", SLEEP, "sleep"),
    ("uuid", UUID, "generate_time_safe"),
    ("os", SECRET, "urandom getrandom"),
    ("os", ENVIRONMENT, "putenv unsetenv"),
    ("os", HOST, "getcwd getcwdb getpid getppid uname"),
    ("socket", HOST, "gethostname"),
    ("os", PROCESS, "system fork"),
    ("os", FILES, "open stat lstat access listdir scandir readlink mkdir rmdir remove unlink"),
    ("os", FILES, "rename replace link symlink chmod chown truncate utime chdir"),
    ("io", FILES, "open"),
    ("sqlite3", FILES, "connect"),
]
_C_FUNCTIONS = {
    (module, name): misuse for module, misuse, names in _BY_MODULE for name in names.split()
}
_C_METHODS = ("now", "utcnow", "today", "random", "getrandbits")
BUILTINS = frozenset({name for _, name in _C_FUNCTIONS}.union(_C_METHODS))

_READS_CLOCK_WITH = {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
"""With more arguments than this, these functions only convert the time that they are given."""

PYTHON_FUNCTIONS = {
    ("os", "_Environ.__getitem__"): ENVIRONMENT,
    ("os", "_Environ.__setitem__"): ENVIRONMENT,
    ("os", "_Environ.__iter__"): ENVIRONMENT,
    ("random", "Random.seed"): RANDOM,
    ("subprocess", "Popen.__init__"): PROCESS,
}

STARTS_THREAD = {
    ("threading", "Thread.start"),
    ("concurrent.futures.thread", "ThreadPoolExecutor.submit"),
    ("concurrent.futures.process", "ProcessPoolExecutor.submit"),
    ("multiprocessing.process", "BaseProcess.start"),
}
"""A library may do these for itself, as one that exports traces does."""

AWAITS_THREAD = {
    ("anyio._backends._asyncio", "AsyncIOBackend.run_sync_in_worker_thread"),
    ("asyncio.futures", "wrap_future"),
}
"""These can never work on a workflow's loop, whoever calls them."""

GO_BETWEENS = frozenset({
    "bz2", "codecs", "collections", "concurrent", "configparser", "contextlib", "dbm", "email",
    "filecmp", "fileinput", "genericpath", "getpass", "glob", "gzip", "lzma", "multiprocessing",
    "ntpath", "os", "pathlib", "posixpath", "random", "secrets", "shelve", "shutil", "subprocess",
    "tarfile", "tempfile", "uuid", "zipfile",
})  # fmt: skip
"""Python's packages that do these things because they are asked to, not for their own needs."""

EXCUSES = (
    "importlib", "zoneinfo", "warnings", "weakref", "bdb", "pdb", "pydevd",
    "logging", "structlog", "loguru", "opentelemetry", "sentry_sdk",
    "torpor.model", "torpor.workflow.building", "torpor.workflow.inputs",
)  # fmt: skip
"""Nothing under these modules counts, even where they call the user's code, as a log handler."""

BY_ENTRANCE = {"uuid": UUID, "secrets": SECRET, "random": RANDOM, "tempfile": FILES}
"""For the go-betweens whose own name says better what the user wanted."""


def builtin_misuse(name: str, owner: object, caller: FrameType | None) -> tuple[Misuse, str] | None:
    """What is wrong with calling this C function, and its name as users know it."""
    if isinstance(owner, ModuleType):
        module = "os" if owner.__name__ in ("posix", "nt") else owner.__name__.lstrip("_")
        misuse = _C_FUNCTIONS.get((module, name))
        if (
            name in _READS_CLOCK_WITH
            and caller
            and argument_count(caller) != _READS_CLOCK_WITH[name]
        ):
            return None
        return misuse and (misuse, name if module == "io" else f"{module}.{name}")
    if isinstance(owner, type) and issubclass(owner, date) and name in ("now", "utcnow", "today"):
        return CLOCK, f"{owner.__name__}.{name}"
    if is_shared_generator(owner):
        return RANDOM, f"random.{name}"
    return None


def python_misuse(frame: FrameType) -> Misuse | None:
    """What is wrong with the call of a Python function that has just made this frame."""
    misuse = PYTHON_FUNCTIONS.get((module_name(frame.f_globals), frame.f_code.co_qualname))
    if misuse is RANDOM and frame.f_locals.get("a") is not None:
        return None  # A generator with a seed gives the same numbers every time.
    return misuse


def is_shared_generator(value: object) -> bool:
    """Whether it is the generator behind the functions of the `random` module."""
    function = getattr(sys.modules.get("random"), "random", None)
    return value is not None and value is getattr(function, "__self__", None)
