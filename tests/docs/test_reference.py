"""The manual's commands, names, settings, routes and limits agree with the code."""

import pkgutil
import re

import pytest
import typer.main

from tests.docs.test_docs import PAGES, ROOT, parse
from torpor import App
from torpor.control.messaging import MAX_UNREAD
from torpor.engine.conclusion import MAX_CRASHED_WAKES
from torpor.model import names, start_options, streams
from torpor.model.values import encoding, large
from torpor.workflow import app, cron, limits
from torpor_cli.main import COMMANDS, _build
from torpor_http import openapi, wire
from torpor_http.operations import OPERATIONS

MIB = 1024 * 1024
LIMITS = {
    "A value:": encoding.MAX_BYTES,
    "A value's depth": encoding.MAX_DEPTH,
    "A step's result": large.MAX_LARGE_BYTES,
    "A run's id": names.MAX_NAME,
    "An app's or a schedule's name": app._MAX_NAME,
    "A `Limit`'s name": limits._MAX_NAME,
    "A cron expression": cron._LONGEST,
    "A run's tags": start_options.MAX_TAGS,
    "A run's unread signals": MAX_UNREAD,
    "A run's steps at once": App("shop").max_parallel_steps,
    "Items that one attempt emits": streams.MAX_ITEMS,
    "The size of those items": streams.MAX_SIZE,
    "Wakes in a row": MAX_CRASHED_WAKES,
    "An HTTP request's body": wire.MAX_BODY,
}


def text_of(page):
    return (ROOT / "docs/reference" / page).read_text(encoding="utf-8")


def first_table(page):
    """Its rows as lists of cells, without the heading."""
    lines = re.search(r"(?m)(^\|.*\n)+", text_of(page))[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def settings_in(text):
    """librdkafka's settings are left out, since any name may follow their prefix."""
    return set(re.findall(r"\bTORPOR_(?!KAFKA_)[A-Z_]+", text))


def code_in_the_manual():
    """Each line of a code block, and each piece of code in a sentence, with its page."""
    for page in PAGES:
        for block in parse(ROOT / page):
            if block.type == "fence":
                yield from ((page, line) for line in block.content.splitlines())
            for child in block.children or ():
                if child.type == "code_inline":
                    yield page, child.content


def test_every_command_that_a_page_shows_exists_with_its_options():
    commands = typer.main.get_command(_build(None)).commands
    shown = set()
    for page, code in code_in_the_manual():
        for name, rest in re.findall(r"(?:^|\$ |\$\()torpor ([a-z]+)([^|#>]*)", code.strip()):
            assert name in commands, f"{page}: {code}"
            known = {option for param in commands[name].params for option in param.opts}
            assert set(re.findall(r" (--[a-z-]+)", rest)) <= known, f"{page}: {code}"
            shown.add(name)
    assert {"init", "doctor", "move", "keygen", "rekey"} <= shown


def test_every_class_that_a_page_names_with_its_module_can_be_imported():
    pattern = r"\btorpor\w*(?:\.[a-z_]+)*\.[A-Z][a-z]\w*"
    names = {name for _, code in code_in_the_manual() for name in re.findall(pattern, code)}
    assert "torpor.Worker" in names
    for name in names:
        assert isinstance(pkgutil.resolve_name(name), type), name


def test_every_command_is_listed():
    listed = [name for _, cell in first_table("commands.md") for name in cell.split("`")[1::2]]
    assert sorted(listed) == sorted(name for group in COMMANDS.values() for name in group)


def test_every_setting_is_listed():
    files = [path for part in ("core", "adapters", "cli") for path in (ROOT / part).rglob("*.py")]
    source = "\n".join(path.read_text(encoding="utf-8") for path in files)
    assert settings_in(text_of("settings.md")) == settings_in(source)


def test_every_route_is_listed():
    listed = set()
    for cell, *_ in first_table("http-api.md"):
        methods = re.findall(r"GET|POST|DELETE", cell)
        first, *others = re.findall(r"/[^`]*", cell)
        # In "`POST /runs/{id}/suspend`, `/resume`", the second replaces the end of the first.
        paths = [first, *(first.rpartition("/")[0] + other for other in others)]
        listed |= {(method, path) for method in methods for path in paths}
    served = openapi.document(OPERATIONS)["paths"]
    assert listed == {(method.upper(), path) for path in served for method in served[path]}


@pytest.mark.parametrize("row", first_table("limits.md"), ids=lambda row: row[0][:30])
def test_stated_limit_is_the_one_in_the_code(row):
    what, limit, _ = row
    (in_the_code,) = (value for start, value in LIMITS.items() if what.startswith(start))
    number = int(re.match(r"[\d,]+", limit)[0].replace(",", ""))
    assert number * (MIB if "MiB" in limit else 1) == in_the_code
