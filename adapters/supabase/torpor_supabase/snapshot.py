"""The Python side of js/build.js: what the snapshot holds, and bytecode for what it does not.

It holds only modules that are known to keep no secret, time or random value from their import.
The workflow and its requirements are imported anew by each instance.
"""

import contextlib
import gc
import importlib
import json
import py_compile
import sys
import traceback

from starlette.routing import compile_path

from torpor.interpreter.assumptions import check_python
from torpor.replay.own_code import OwnCode
from torpor_http import fetch, models, wire
from torpor_http.operations import OPERATIONS

_MODULES = (
    "torpor_supabase.boot",
    "torpor.client.client",
    "torpor.control.inspection.history",
    "torpor.control.signal_start",
    "torpor.engine.admission.admission",
    "torpor.engine.limits.desk",
    "torpor.workflow.schemas",
    "httpx",
    "cronsim",
    "zoneinfo",
    "encodings.idna",
    "uuid",
)
_NOT_HELD = {"antigravity", "this", "multiprocessing"}


def prepare(stdlib: list[str]) -> str:
    """Gives, as JSON, the files of the modules that are held. The build leaves them out."""
    fetch.install()
    for name in _MODULES:
        importlib.import_module(name)
    for name in stdlib:
        if name.partition(".")[0] not in _NOT_HELD:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
    _use_pydantic()
    _fill_caches()
    importlib.invalidate_caches()  # They say where each file is in the zip files.
    gc.collect()
    gc.freeze()  # So that no instance spends its CPU on looking through all of this.
    return json.dumps([getattr(module, "__file__", None) for module in sys.modules.values()])


def _use_pydantic() -> None:
    """Most of it is imported only at first use."""
    import pydantic
    import pydantic.dataclasses

    model = pydantic.create_model("Model", field=(list[int], pydantic.Field(default=[])))
    wire.adapter(models.StartRun)
    pydantic.TypeAdapter(model).validate_json("{}").model_json_schema()


def _fill_caches() -> None:
    """Work out what every instance would, and what no workflow or setting can change."""
    check_python()
    for operation in OPERATIONS:
        compile_path(operation.path)
    # To tell a library from the user's code, this reads the installer's records in lib.zip.
    OwnCode(prepare).has_module(vars(sys.modules["httpx"]))


def compile_files(paths: str) -> str:
    """Gives the paths of the bytecode, and the workflow's syntax errors, as JSON."""
    made = []
    errors = []
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    for path in json.loads(paths):
        if path.endswith(".py") and not path.startswith("/site/pydantic_core/"):
            try:
                made.append(py_compile.compile(path, doraise=True, invalidation_mode=unchecked))
            except py_compile.PyCompileError as error:
                if path.startswith("/app/"):
                    errors.append("".join(traceback.format_exception_only(error.exc_value)))
    return json.dumps({"made": made, "errors": errors})
