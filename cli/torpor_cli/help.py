"""How `--help` is laid out: what a command does, what it takes, and examples to copy."""

import inspect
import sys
from collections import defaultdict
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from torpor_cli.output import out

_EXAMPLES = "\nExamples:\n"


def _heading(title: str) -> str:
    return typer.style(title, bold=True) if out.is_terminal and not out.no_color else title


def _describe(parameter: Any) -> tuple[str, str]:
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper(), parameter.help or ""
    names = ", ".join(sorted(parameter.opts, key=len))
    if parameter.is_flag:
        return names, parameter.help or ""
    default = "" if parameter.default is None else f" Default: {parameter.default}."
    return f"{names} {parameter.metavar or parameter.name.upper()}", f"{parameter.help}{default}"


def _write(command: Any, context: Any, formatter: Any, sections: dict[str, Any]) -> None:
    about, _, examples = inspect.cleandoc(command.help or "").partition(_EXAMPLES)
    usage = ["COMMAND ..."] if sections else []
    sections |= {"Arguments": [], "Options": []}
    for parameter in command.get_params(context):
        name, help = _describe(parameter)
        if parameter.param_type_name == "argument":
            usage.append(name if parameter.required else f"[{name}]")
            sections["Arguments"].append((name, help))
        elif not parameter.hidden:
            sections["Options"].append((name, help))
    formatter.write(f"{_heading('Usage')}: {context.command_path} {' '.join(usage)}".rstrip())
    formatter.write("\n\n" if usage[:1] == ["COMMAND ..."] else " [OPTIONS]\n\n")
    formatter.write_text(about)
    for title, rows in sections.items():
        if rows:
            with formatter.section(_heading(title)):
                formatter.write_dl(rows)
    if examples:
        with formatter.section(_heading("Examples")):
            for line in inspect.cleandoc(f"\n{examples}").splitlines():
                formatter.write(f"  {line}\n")


class Command(TyperCommand):
    """A command, with this layout of its help."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write(self, ctx, formatter, {})


class Group(TyperGroup):
    """`torpor` itself, whose help lists the commands under headings."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        widest = max(map(len, self.commands))
        for name, command in self.commands.items():
            summary = command.get_short_help_str(sys.maxsize)
            sections[getattr(command, "rich_help_panel", "")].append((name.ljust(widest), summary))
        _write(self, ctx, formatter, sections)
