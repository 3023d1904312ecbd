"""The code in the guides runs, and the links between pages lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from torpor.model.memory import MemoryStore

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "examples/*/*.md", "infra/*/*.md", "benchmarks/*.md")
    for path in ROOT.glob(pattern)
)
NOT_RUN_HERE = (
    "docs/how-to/build-an-agent.md",  # tests/agents/test_guide.py runs it.
    "docs/how-to/report-errors.md",  # tests/libraries/test_recipes.py runs it.
    "docs/how-to/use-a-database.md",  # test_database_guide.py runs it.
    "docs/how-to/write-a-store.md",  # Its code is a test, which is given a store below.
)
GUIDES = [
    page
    for page in PAGES
    if page.startswith(("README.md", "docs/how-to/", "docs/reference/"))
    and page not in NOT_RUN_HERE
    and "```python" in (ROOT / page).read_text(encoding="utf-8")
]
RUN_ITS_TESTS = """
from torpor.testing import Simulator
for name, test in [*globals().items()]:
    if name.startswith("test_"):
        test(*[Simulator] * test.__code__.co_argcount)  # The fixture `simulator`.
"""


def parse(path):
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def program_of(path):
    """The page's Python blocks as one program, each on the lines that it has in the page."""
    lines = []
    for token in parse(path):
        if token.type == "fence" and token.info == "python":
            lines += [""] * (token.map[0] + 1 - len(lines)) + token.content.splitlines()
    return "\n".join(lines)


def anchors_of(path):
    tokens = parse(path)
    titles = [tokens[i + 1].content for i, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(path):
    for token in (child for block in parse(path) for child in block.children or ()):
        link = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        if link.scheme or not link.geturl():
            continue
        target = path.parent / unquote(link.path) if link.path else path
        anchor = unquote(link.fragment) if target.suffix == ".md" else ""
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link.geturl()


@pytest.mark.parametrize("page", GUIDES)
def test_code_of_a_guide_runs(page, tmp_path):
    program = program_of(ROOT / page)
    assert program, f"{page} has no Python block."
    (tmp_path / "page.py").write_text(program + RUN_ITS_TESTS, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


async def test_guide_to_stores_has_a_test_that_tells_a_good_store_from_a_bad_one():
    class Forgetful(MemoryStore):
        async def load(self, id):
            return None

    names = {"pytest": pytest}
    exec(program_of(ROOT / "docs/how-to/write-a-store.md"), names)

    async def check_all(store):
        for check in names["CHECKS"]:
            await names["test_store_keeps_the_contract"](check, store())

    await check_all(MemoryStore)
    with pytest.raises(AssertionError):
        await check_all(Forgetful)


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    assert [*broken_links(ROOT / page)] == []


def test_link_to_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n\n| a |\n| - |\n| [1](#a-title) [2](#other) [3](gone.md) |\n")
    assert [*broken_links(page)] == ["#other", "gone.md"]
