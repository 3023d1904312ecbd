"""Run Torpor beside DBOS, Absurd and Restate. docs/performance.md has the method."""

import argparse
import contextlib
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable

from benchmarks import chart, measure, report, rigs
from benchmarks.targets import Results
from benchmarks.workloads import Figures
from tests.support.postgres import Postgres, query

WORKLOADS = [*dict.fromkeys(case.split("/")[0] for case in measure.CASES)]
SAMPLES = rigs.ROOT / "build" / "benchmark.json"


def main() -> None:
    options = _parse()
    systems = {name: rigs.SYSTEMS[name] for _, name in options.plan}
    for system in systems.values():
        rigs.python(system)
    if "restate" in systems and not options.offline:
        rigs.start_again_offline("-m", "benchmarks", *sys.argv[1:], "--offline")
    began = time.monotonic()
    needed = any(system.store == "postgres" for system in systems.values())
    with rigs.durable_postgres() if needed else contextlib.nullcontext() as postgres:
        version = query(postgres.url(), "SHOW server_version")[0][0] if postgres else "unused"
        samples, failures = _collect(options, postgres)
    SAMPLES.parent.mkdir(exist_ok=True)
    SAMPLES.write_text(json.dumps({" ".join(key): value for key, value in samples.items()}))
    results: Results = {key: measure.medians(found) for key, found in samples.items()}
    machine = report.machine(version.split()[0], options.repeat)
    print("", machine, *filter(None, report.tables(results, options.quick)), sep="\n\n")
    print(f"\nIt took {time.monotonic() - began:.0f} s. Every sample is in {SAMPLES}.")
    if options.quick:
        print("These are quick sizes: the figures and the verdicts mean nothing.")
    if failures:
        sys.exit(f"\nFailed, so the docs were left alone: {', '.join(failures)}.")
    if options.write:
        report.write_docs(rigs.ROOT, results, machine, chart.draw(results))


def _collect(
    options: argparse.Namespace, postgres: Postgres | None
) -> tuple[dict[tuple[str, str], list[Figures]], list[str]]:
    samples = {}
    failures = []
    for case, name in options.plan:
        began = time.monotonic()
        print(f"{case} on {name} ... ", end="", file=sys.stderr, flush=True)
        try:
            samples[case, name] = measure.measure(
                rigs.SYSTEMS[name], measure.CASES[case], postgres, options.quick, options.repeat
            )
        except subprocess.SubprocessError as error:
            failures.append(f"{case} on {name}")
            print(f"FAILED. {error}", file=sys.stderr)
        else:
            print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
    return samples, failures


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add("--only", type=_some(rigs.SYSTEMS, "-"), metavar="SYSTEM,...", help=", ".join(rigs.SYSTEMS))
    cases = measure.CASES
    add("--workload", type=_some(cases, "/"), metavar="NAME,...", help=", ".join(WORKLOADS))
    add("--all", action="store_true", help="the slower workloads too, and DBOS on SQLite")
    add("--quick", action="store_true", help="tiny sizes, to see that everything works")
    add(
        "--repeat", type=int, metavar="N", help="the most samples of a figure: 3, or 1 with --quick"
    )
    add("--write", action="store_true", help="put the figures in docs/performance.md and README.md")
    add("--offline", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write and (options.quick or options.only or options.workload):
        parser.error("--write needs a whole run: leave out --quick, --only and --workload")
    if options.repeat is None:
        options.repeat = 1 if options.quick else 3
    if not 1 <= options.repeat < 100:
        parser.error("--repeat must be from 1 to 99")
    if not options.quick and rigs.temporary_files_are_in_memory():
        parser.error("temporary files are in memory, where fsync is free: set TMPDIR to a disk")
    systems = options.only or [name for name in rigs.SYSTEMS if options.all or name in rigs.SHOWN]
    cases = options.workload or (measure.CASES if options.all else measure.ON_THE_PAGE)
    options.plan = [
        (case, name) for case in cases for name in systems if name in measure.CASES[case].systems
    ]
    if not options.plan:
        parser.error("none of these systems has these workloads: add torpor to --only")
    return options


def _some(names: Iterable[str], separator: str) -> Callable[[str], list[str]]:
    """Reads a list of names. The start of one, such as `dbos`, chooses all that share it."""

    def read(text: str) -> list[str]:
        chosen = set()
        for word in text.lower().replace(",", " ").split() or [text]:
            found = {name for name in names if (name + separator).startswith(word + separator)}
            if not found:
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(names)}")
            chosen |= found
        return [name for name in names if name in chosen]

    return read


if __name__ == "__main__":
    # So that the servers are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
