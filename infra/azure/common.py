"""What deploy.py and remove.py share: their option, and running the Azure CLI."""

import argparse
import json
import re
import sys
from collections.abc import Callable
from typing import Any

try:
    from torpor_cli.bundle.tools import BuildError, run
except ModuleNotFoundError:
    sys.exit("Run this with the Python in which Torpor is installed.")

IN_KEY_VAULT = "@Microsoft.KeyVault("
"""What begins a setting that only refers to its value."""


def options(description: str | None) -> argparse.ArgumentParser:
    """A parser that has `--group`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--group", required=True, type=_group, help="the app's resource group")
    return parser


def az(*arguments: str, doing: str) -> Any:
    """What the command prints. Raises `BuildError`, as "Cannot `doing`", if it fails."""
    said = run("az", *arguments, "--output=json", "--only-show-errors", doing=doing)
    return json.loads(said.strip() or "null")


def settings_of(*app: str) -> dict[str, str]:
    """`app` is the options that name a function app."""
    found = az("functionapp", "config", "appsettings", "list", *app, doing="read the settings")
    return {setting["name"]: setting["value"] or "" for setting in found}


def exit_after(main: Callable[[], int]) -> None:
    """Exit with the status that `main` gives, or with the message of its `BuildError`."""
    try:
        sys.exit(main())
    except BuildError as error:
        sys.exit(str(error))


def _group(text: str) -> str:
    if not re.fullmatch(r"[\w.()-]{0,89}[\w()-]", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a resource group")
    return text.strip()
