"""Telling one build of an app from another."""

import contextlib
import hashlib
import os

from torpor.model.values.hints import underlying
from torpor.workflow.app import App


def build_of(app: App) -> str:
    """Changes with the files that hold the workflows, the schedules, and `TORPOR_BUILD`."""
    definitions = [d for versions in app.workflows.values() for d in versions.values()]
    listed = [(d.name, d.version, getattr(d.fn, "__qualname__", "")) for d in definitions]
    described = listed, [*app.schedules.values()], app.retain, os.environ.get("TORPOR_BUILD")
    digest = hashlib.blake2b(ascii(described).encode(), digest_size=8)
    for path in dict.fromkeys(underlying(d.fn).__code__.co_filename for d in definitions):
        # Code that was typed in, or is served from a bundle, has no file.
        with contextlib.suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
            digest.update(file.read())
    return digest.hexdigest()
