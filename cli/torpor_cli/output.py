"""Writing to the terminal. Users' text gets there only through `safe`, and is never markup."""

import contextlib
import json
import re
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

STATUS_STYLES = {
    "pending": "dim",
    "running": "cyan",
    "waiting": "blue",
    "suspended": "magenta",
    "stalled": "yellow",
    "completed": "green",
    "failed": "red",
    "cancelled": "dim",
}
WIDEST_COLUMN = 40
"""A longer cell is still shown whole, but does not push every other row to the right."""

# Control characters, line separators, what reverses the direction of text, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORD_IN_QUERY = re.compile(r"(password=)[^&]*", re.IGNORECASE)
_PASSWORD_BEFORE_HOST = re.compile(r"(://[^/:]*:).*(?=@)")


def without_passwords(text: str) -> str:
    """For a URL, or for what may be one in the wrong place."""
    # The query comes first, or an "@" in its password would be taken for the one before a host.
    return _PASSWORD_BEFORE_HOST.sub(r"\1***", _PASSWORD_IN_QUERY.sub(r"\1***", text))


def safe(text: str) -> str:
    """One line, in which anything that a terminal would act on is spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def safe_lines(text: str) -> list[str]:
    """Each line of the text, made `safe`."""
    return [safe(line.removesuffix("\r").expandtabs(4)) for line in text.rstrip().split("\n")]


def write(console: Console, lines: Iterable[Text]) -> None:
    """Print the lines, with their styles only on a terminal."""
    if console.is_terminal:
        console.print(Text("\n").join(lines))
    else:
        console.file.write("".join(f"{line.plain.rstrip()}\n" for line in lines))
        console.file.flush()


def prose(text: str, style: str = "", indent: int = 0) -> list[Text]:
    """On a terminal, lines are wrapped, but not indented ones, which are code or commands."""
    lines: list[str] = []
    for line in safe_lines(text):
        if err.is_terminal and line[:1].strip():
            width = max(min(err.width, 100) - indent, 20)
            lines += textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
        else:
            lines.append(line)
    return [Text(" " * indent + line, style) for line in lines]


def table(heading: list[str], rows: Iterable[list[str]]) -> Iterator[Text]:
    """The rows in columns, under a bold heading. It makes each cell `safe`."""
    lines = [heading, *([*map(safe, row)] for row in rows)]
    widths = [min(max(map(cell_len, column)), WIDEST_COLUMN) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        padded = "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells)
        yield Text(padded.rstrip(), "bold" if line is heading else "")


def say(text: str, style: str = "") -> None:
    """Tell the user something that is not the command's output."""
    write(err, prose(text, style))


def complain(text: str, label: str = "Error: ") -> None:
    """Tell the user of an error."""
    lines = prose(label + text)
    lines[0].stylize("bold red", 0, len(label) or None)
    write(err, lines)


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON in which anything that a terminal would act on is escaped."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, default=datetime.isoformat)
    return _UNSAFE.sub(lambda c: c[0] if c[0] == "\n" else f"\\u{ord(c[0]):04x}", text)


def print_json(value: Any, indent: int | None = None) -> None:
    """Print to stdout, in ASCII where that is not Unicode."""
    text = to_json(value, indent)
    if not sys.stdout.encoding.lower().startswith("utf"):
        text = json.dumps(json.loads(text), indent=indent)
    print(text, flush=True)


def quote(word: str) -> str:
    """As a shell would need it typed."""
    if not _UNSAFE.search(word):
        return shlex.quote(word)
    escaped = word.replace("\\", "\\\\").replace("'", "\\'")
    spelled = _UNSAFE.sub(
        lambda c: "".join(f"\\{byte:03o}" for byte in c[0].encode(errors="surrogateescape")),
        escaped,
    )
    return f"$'{spelled}'"


def count(number: int, noun: str) -> str:
    """Such as "1 run" or "1,200 runs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def span(seconds: float) -> str:
    """A length of time, in its two largest units."""
    seconds = max(seconds, 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 9.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    units = (("d", 86_400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1))
    for large, size, small, step in units:
        if seconds >= size - 0.5:
            whole, rest = divmod(round(seconds / step), size // step)
            return f"{whole}{large} {rest}{small}" if rest else f"{whole}{large}"
    return f"{seconds:.0f}s"


def now() -> datetime:
    """The time, in the local zone."""
    return datetime.now().astimezone()


def relative(at: datetime) -> str:
    """Such as "in 5m" or "2h ago"."""
    seconds = round((at - now()).total_seconds())
    if not seconds:
        return "now"
    return f"in {span(seconds)}" if seconds > 0 else f"{span(-seconds)} ago"


def clock(at: datetime) -> str:
    """The local time of day."""
    return f"{at.astimezone():%H:%M:%S}"


def moment(at: datetime) -> str:
    """In local time, with the date unless that is today."""
    local = at.astimezone()
    return clock(at) if local.date() == now().date() else f"{local:%Y-%m-%d %H:%M:%S}"


@contextlib.contextmanager
def search_progress() -> Iterator[Callable[[int], None]]:
    """Show a terminal how a long search gets on. Call what it gives with each page's matches."""
    pages = 0
    found = 0
    status = err.status("")

    def show(matches: int) -> None:
        nonlocal pages, found
        pages += 1
        found += matches
        if pages > 1 and err.is_interactive:
            status.update(f"Found {found:,} in {pages:,} pages so far. Ctrl-C stops it.")
            status.start()

    try:
        yield show
    finally:
        status.stop()
