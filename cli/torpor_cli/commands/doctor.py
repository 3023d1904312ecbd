"""`torpor doctor`. The checks are the core's: this asks until they end, and prints them."""

import asyncio
import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import typer
from rich.text import Text

from torpor.control.doctor.checkups import LONGEST_WAIT
from torpor.control.doctor.notes import FAR_SLEEP
from torpor.model.backend import Backend
from torpor.model.checks import Diagnosis, Finding
from torpor.model.errors import BadInput, StoreError, TorporError, WorkflowNotFound
from torpor_cli import options
from torpor_cli.arguments import seconds_of
from torpor_cli.output import count, out, print_json, prose, safe, say, write
from torpor_cli.stopping import Stop
from torpor_cli.target import Target

_SECONDS_FOR_A_SWEEP = 68
"""The seconds that a checkup needs to see a sweep. The rest of the wait may go on reaching it."""
_SECONDS_TO_JUDGE = 20
_SECONDS_TO_CLEAN_UP = 5
_MARKS = {"ok": ("✓", "green"), "note": ("•", "yellow"), "fault": ("✗", "bold red")}
_NOT_DEPLOYED = (
    "Check the store's URL. Then start a worker on it, or call its function once:\n"
    "    torpor worker FILE.py\n"
    "    torpor doctor --store FUNCTION_URL"
)
_NO_ANSWER = "Check the URL, that the function is deployed with this Torpor, and its log."


async def doctor(
    app: Annotated[
        str | None, typer.Option("--app", metavar="NAME", help="Only this app. Default: all.")
    ] = None,
    long: Annotated[
        bool, typer.Option("--long", help="Also prove the far timer, with a sleep of 16 minutes.")
    ] = False,
    wait: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for the timer and the sweep.")
    ] = "90s",
    json: options.Json = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Prove a deployment from end to end, and name each fault with its fix.

    It sends a built-in run through a step, a sleep and a signal, and removes it afterwards. It
    checks the timer, the sweep, permissions, indexes and the URL, and looks for overdue and stalled
    runs. It exits with 1 if it finds a fault.

    Examples:
        torpor doctor --store https://fn.example.com
        torpor doctor --store dynamodb://orders --long
    """
    seconds = seconds_of("--wait", wait, least=1)
    if seconds > LONGEST_WAIT:
        raise BadInput(f"--wait must be at most 1h, and is {wait}.")
    checkup = _Checkup(Target(store, token), app, long, seconds)
    with Stop(_SECONDS_TO_CLEAN_UP) as stop:
        await checkup.run(stop)
    if stop.status is not None:
        raise typer.Exit(stop.status)
    rows = [_Row(each.app, finding) for each in checkup.diagnoses for finding in each.findings]
    rows += [_Row(None, finding) for finding in checkup.findings]
    if json:
        print_json([{"app": row.app, **dataclasses.asdict(row.finding)} for row in rows], indent=2)
    else:
        write(out, _report(rows))
    if any(row.finding.verdict == "fault" for row in rows):
        raise typer.Exit(1)


class _Row(NamedTuple):
    app: str | None
    finding: Finding


class _Checkup:
    """One use of the command. Whatever goes wrong becomes a finding."""

    def __init__(self, target: Target, app: str | None, long: bool, wait: float) -> None:
        self._target = target
        self._app = app
        self._long = long
        self._id = os.urandom(6).hex()
        self._until = time.monotonic() + wait
        self._limit = wait + _SECONDS_TO_JUDGE + (2 * FAR_SLEEP + wait if long else 0)
        self._said = ""
        self.diagnoses: list[Diagnosis] = []
        self.findings: list[Finding] = []
        """Those that are about no one app."""

    async def run(self, stop: Stop) -> None:
        async with contextlib.AsyncExitStack() as stack:
            await stop.unless_asked(self._check_in_time(stack))

    async def _check_in_time(self, stack: contextlib.AsyncExitStack) -> None:
        is_function = self._target.is_function
        check = "function" if is_function else "store"
        try:
            async with asyncio.timeout(self._limit):
                await self._check(stack)
        except WorkflowNotFound as error:
            self.findings.append(Finding("function", "fault", str(error), _NOT_DEPLOYED))
        except (TorporError, TimeoutError) as error:
            detail = str(error) or f"{self._target} did not answer in time."
            self.findings.append(Finding(check, "fault", detail, _NO_ANSWER * is_function))

    async def _check(self, stack: contextlib.AsyncExitStack) -> None:
        if missing := self._target.missing_file_message:
            raise WorkflowNotFound(missing)
        backend = await stack.enter_async_context(self._target.open())
        stack.push_async_callback(self._clean_up, backend)
        began = time.monotonic()
        while waiting_for := await self._advance(backend):
            self._say(f"Waiting for {' and '.join(waiting_for)}.")
            await asyncio.sleep(min(0.2 + (time.monotonic() - began) / 30, 2))
        self.diagnoses = await backend.diagnose(self._id, app=self._app)
        await self._check_urls()

    async def _advance(self, backend: Backend) -> list[str]:
        """A deployment that is very new may not answer yet, so it is given what time is spare."""
        while True:
            left = self._until - time.monotonic()
            try:
                return await backend.check_up(self._id, self._app, max(left, 1), self._long)
            except (StoreError, WorkflowNotFound) as error:
                is_worth_a_retry = self._target.is_function or isinstance(error, WorkflowNotFound)
                if not is_worth_a_retry or left < _SECONDS_FOR_A_SWEEP:
                    raise
                self._say(f"Trying again. {error}")
            await asyncio.sleep(2)

    async def _check_urls(self) -> None:
        for diagnosis in self.diagnoses:
            url = self._target.url if self._target.is_function else diagnosis.url
            if url:
                from torpor_http.strangers import check_refuses_strangers

                finding = await check_refuses_strangers(url, diagnosis.url_fix)
            else:
                finding = Finding(
                    "url", "note", "Not checked. If there is one, give it as --store."
                )
            diagnosis.findings.append(finding)

    async def _clean_up(self, backend: Backend) -> None:
        try:
            async with asyncio.timeout(_SECONDS_TO_CLEAN_UP):
                await backend.end_checkup(self._id, app=self._app)
        except (TorporError, TimeoutError) as error:
            if self.diagnoses:  # Otherwise the same cause has been reported.
                detail = f"The canary could not be removed. {error}"
                fix = "It expires in a few minutes, if the function may delete records."
                self.findings.append(Finding("clean-up", "fault", detail, fix))

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            say(text, "dim")


def _report(rows: list[_Row]) -> Iterator[Text]:
    width = max(len(row.finding.check) for row in rows)
    indent = width + 4
    heading = None
    for app, finding in rows:
        if app is not None and app != heading:
            heading = app
            yield Text(f'App "{safe(app)}"', "bold")
        mark, style = _MARKS[finding.verdict]
        first, *rest = prose(finding.detail, indent=indent)
        yield Text.assemble((f"{mark} {safe(finding.check):<{width}}", style), first[indent - 2 :])
        yield from rest
        if finding.fix:
            yield from prose(f"Fix: {finding.fix}", "cyan", indent)
    faults = sum(row.finding.verdict == "fault" for row in rows)
    yield (
        Text(f"{count(faults, 'fault')}.", "bold red") if faults else Text("All is well.", "green")
    )
