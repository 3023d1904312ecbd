"""The table of commands, and how an error becomes one message and an exit status."""

import asyncio
import functools
import inspect
import io
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NoReturn

import typer

from torpor.model.errors import NoResult, TorporError
from torpor_cli.help import Command, Group
from torpor_cli.output import complain, without_passwords

# Each is "module:function" in torpor_cli.commands, a `def` or an `async def`. Its docstring is its
# help, and it reports a mistake by raising a TorporError.
COMMANDS = {
    "Run workflows": {
        "run": "run:run",
        "start": "start:start",
        "worker": "services:worker",
        "serve": "services:serve",
        "scheduler": "services:scheduler",
    },
    "Look at runs": {
        "list": "listing:list_runs",
        "count": "listing:count_runs",
        "show": "show:show",
        "result": "result:result",
        "stream": "stream:stream",
        "schedules": "schedules:schedules",
        "limits": "limits:limits",
        "dashboard": "dashboard:dashboard",
    },
    "Act on runs": {
        "signal": "messages:signal",
        "ask": "messages:ask",
        "publish": "messages:publish",
        "resolve": "messages:resolve",
        "reject": "messages:reject",
        "suspend": "steering:suspend",
        "resume": "steering:resume",
        "cancel": "steering:cancel",
        "retry": "steering:retry",
        "fork": "fork:fork",
        "delete": "steering:delete",
    },
    "Deploy": {
        "init": "init:init",
        "check": "check:check",
        "doctor": "doctor:doctor",
        "move": "move:move",
        "backup": "backup:backup",
        "keygen": "keys:keygen",
        "rekey": "keys:rekey",
    },
}


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"torpor {version('torpor')}")
        raise typer.Exit


def _torpor(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Durable workflows for serverless Python.

    Examples:
        torpor run countdown.py count=3 delay=10s --id demo
        torpor show demo
        torpor run --help
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


def _blocking(command: Callable[..., Any]) -> Callable[..., Any]:
    if not inspect.iscoroutinefunction(command):
        return command
    return functools.wraps(command)(lambda **given: asyncio.run(command(**given)))


def _build(asked: str | None) -> typer.Typer:
    """Where a command is asked for, no other is imported."""
    cli = typer.Typer(
        cls=Group, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    cli.callback(invoke_without_command=True)(_torpor)
    known = any(asked in commands for commands in COMMANDS.values())
    for heading, commands in COMMANDS.items():
        for name, where in commands.items():
            if name == asked or not known:
                command = _blocking(pkgutil.resolve_name(f"torpor_cli.commands.{where}"))
                cli.command(name, cls=Command, rich_help_panel=heading)(command)
    return cli


def _status_of(arguments: list[str]) -> int:
    try:
        command = typer.main.get_command(_build(arguments[0] if arguments else None))
        status: int | None = command.main(arguments, "torpor", standalone_mode=False)
        sys.stdout.flush()
        return status or 0
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        where = context.command_path if context else "torpor"
        negative = getattr(error, "option_name", "")[1:2].isdigit()
        advice = "Put -- before a negative number." if negative else f"See: {where} --help"
        complain(f"{without_passwords(error.format_message()).rstrip()}\n{advice}")
    except NoResult as error:
        complain(str(error), label="")
        return 1
    except TorporError as error:
        complain(str(error))
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            complain(str(error))
        try:
            sys.stdout.flush()
        except OSError:  # Python would try again at exit, and print a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 2


def _command_first(arguments: list[str]) -> list[str]:
    """`torpor --store TARGET list` means `torpor list --store TARGET`."""
    if not arguments or arguments[0].partition("=")[0] != "--store":
        return arguments
    at = 1 if "=" in arguments[0] else 2
    return [*arguments[at : at + 1], *arguments[:at], *arguments[at + 1 :]]


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command that the arguments name, and exit with its status."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `>&-`.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    sys.exit(_status_of(_command_first([*(sys.argv[1:] if arguments is None else arguments)])))
