"""What js/index.js runs once Python is restored: thaw it, and import the entry file."""

import importlib
import json
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from torpor_supabase.function import EdgeFunction


def boot(entry: str, environment: str, runtime: Any) -> Callable[[Any, float], Any]:
    """Gives the handler of requests."""
    random.seed()  # Or every instance would draw the snapshot's numbers.
    os.environ.update(json.loads(environment))
    os.chdir("/app")
    _import_js()
    sys.path.insert(0, "/app")
    made = vars(importlib.import_module(entry)).values()
    functions = [item for item in made if isinstance(item, EdgeFunction)]
    if len(functions) != 1:
        raise LookupError(
            f"{entry}.py must make one EdgeFunction: handler = torpor_supabase.EdgeFunction(app)"
        )
    functions[0].attach(runtime)
    return functions[0].fetch


def _import_js() -> None:
    """It is in no file, and a search of the path would read the index of each zip file."""
    path = sys.path
    sys.path = []
    importlib.import_module("js")
    sys.path = path
