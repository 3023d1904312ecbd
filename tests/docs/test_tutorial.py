"""Follows docs/tutorial.md in an empty folder, with one shell, as a reader would.

A block with a title is saved as that file, or applied to it if it is a diff. In a console block,
each command must succeed and print the lines below it, in order. There, `...` stands for any text.
"""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.docs.shell import Shell
from tests.docs.test_docs import ROOT, parse
from tests.support.processes import eventually, free_port


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def shell(folder, tmp_path):
    """It has the Python of these tests, without their packages or their `torpor`."""
    with Shell(folder, tmp_path, Path(sys.base_prefix, "bin")) as shell:
        yield shell


def shows(output, expected_lines):
    patterns = [re.escape(line).replace(r"\.\.\.", ".*") for line in expected_lines]
    lines = iter(output.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


def follow(shell, command, expected_lines):
    if command.startswith("torpor show"):  # A reader is slower than the worker, and a test is not.
        eventually(lambda: shows(shell.type(command)[1], expected_lines))
    output = shell.succeeds(command)
    assert shows(output, expected_lines), f"$ {command}\n{output}"


def apply(diff, path):
    lines = diff.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if line[0] != "+")
    new = "".join(line[1:] for line in lines if line[0] != "-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def test_tutorial_leads_from_an_empty_folder_to_a_healthy_deployment(shell, folder):
    port = str(free_port())
    typed = []
    for block in parse(ROOT / "docs/tutorial.md"):
        if block.type != "fence":
            continue
        if block.info == "console":
            text = block.content.replace("~/torpor", shlex.quote(str(ROOT))).replace("8000", port)
            for entry in re.split(r"(?m)^\$ ", text)[1:]:
                command, *expected_lines = entry.splitlines()
                follow(shell, command, expected_lines)
                typed.append(command)
        elif block.info.startswith("diff"):
            apply(block.content, folder / block.info.split('"')[1])
        else:
            (folder / block.info.split('"')[1]).write_text(block.content)
    assert typed[-1].startswith("torpor doctor")
