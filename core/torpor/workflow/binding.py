"""Matches arguments to a workflow's parameters, which need not be at hand as code."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from torpor.model.calls import Parameter
from torpor.model.errors import BadInput
from torpor.workflow.conversion import show

LEFT_OUT: Any = inspect.Parameter.empty
_START_OPTIONS = ("tags", "priority", "delay")


class Text(str):
    """A value from a command line, to be read by its parameter's annotation."""


def bind(
    workflow: str,
    parameters: list[Parameter],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    text: Mapping[str, str],
) -> dict[str, tuple[Parameter, Any]]:
    """Each argument and its parameter, in the signature's order; LEFT_OUT where one is left out.

    Any parameter may be given by name, because HTTP and the command line have no other way.

    Raises:
        BadInput: An argument is missing, unknown or given twice.
    """
    named = dict(kwargs)
    for name, value in text.items():
        if name in named:
            raise BadInput(f"Workflow {workflow} got the argument {name} twice.")
        named[name] = Text(value)
    bound: dict[str, tuple[Parameter, Any]] = {}
    used = 0
    missing = []
    for p in parameters:
        if p.kind == "args":
            bound |= {f"*{i}": (p, args[i]) for i in range(used, len(args))}
            used = len(args)
        elif p.kind == "kwargs":
            for name in [name for name in named if not name.startswith("*")]:
                bound[name] = (p, named.pop(name))
        elif p.kind != "keyword" and used < len(args):
            if p.name in named:
                raise BadInput(f"Workflow {workflow} got the argument {p.name} twice.")
            bound[p.name] = (p, args[used])
            used += 1
        else:
            given = named.pop(p.name, LEFT_OUT)
            bound[p.name] = (p, given)
            if p.required and given is LEFT_OUT:
                missing.append(p.name)
    if named:
        import difflib

        name = next(iter(named))
        close = difflib.get_close_matches(name.strip().lower(), [p.name for p in parameters], 1)
        problem = f"has no parameter {show(name)}."
        if name in _START_OPTIONS and name not in text:
            problem += f" Give that option before the call, with .options({name}=...)."
        elif close:
            problem += f" Did you mean {close[0]}?"
    elif used < len(args):
        problem = f"takes {used} argument{'s' * (used != 1)} by position, and got {len(args)}."
    elif missing:
        problem = f"is missing the argument{'s' * (len(missing) > 1)} {', '.join(missing)}."
    else:
        return bound
    raise BadInput(f"Workflow {workflow} {problem} It takes {_usage(parameters)}.")


def _usage(parameters: list[Parameter]) -> str:
    def one(p: Parameter) -> str:
        stars = {"args": "*", "kwargs": "**"}.get(p.kind, "")
        kind = "" if p.type == "any" else f": {p.type.replace('?', ' | None')}"
        return f"{stars}{p.name}{kind}{'' if p.required or stars else ' (optional)'}"

    return ", ".join(map(one, parameters)) or "no arguments"
