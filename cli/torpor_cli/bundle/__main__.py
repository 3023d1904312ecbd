"""`python -m torpor_cli.bundle browser|supabase|fetch`. The build.py files of infra/ call it."""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from torpor_cli.bundle import browser, supabase
from torpor_cli.bundle.downloads import POSTGRES, Downloads
from torpor_cli.bundle.tools import BuildError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Pack a workflow for Pyodide.")
    commands = parser.add_subparsers(dest="command", required=True)
    page = commands.add_parser("browser", help="build a static site, and serve it")
    edge = commands.add_parser("supabase", help="build an Edge function and its migrations")
    fetch = commands.add_parser("fetch", help="only fill the cache, for building offline")
    for command in (page, edge):
        command.add_argument("--entry", type=Path, required=True, help="the file that wraps app")
        command.add_argument("--out", type=Path, required=True, help="the folder to write to")
    for command in (page, edge, fetch):
        command.add_argument(
            "--cache", type=Path, default=Path(".torpor/downloads"), help="where downloads are kept"
        )
    page.add_argument("--page", type=Path, required=True, help="the folder with index.html")
    page.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="GLOB",
        help="files beside the entry file to publish, as well as *.py",
    )
    page.add_argument("--port", type=int, default=8000, help="on 127.0.0.1 (default: 8000)")
    page.add_argument("--no-serve", action="store_true", help="build, and stop")
    edge.add_argument("--name", default="torpor", help="the function's name (default: torpor)")
    return parser


def _run(args: argparse.Namespace) -> None:
    downloads = Downloads(args.cache)
    if args.command == "fetch":
        downloads.pyodide()
        downloads.deno()
        downloads.npm(POSTGRES)
        downloads.libraries()
    elif args.command == "supabase":
        size = supabase.build(args.entry, args.name, args.out, downloads)
        print(f"Built the function {args.name} ({size / 1e6:.1f} MB) in {args.out}")
    else:
        public = browser.build(args.entry, args.page, args.out, downloads, args.include)
        print(f"Built the site in {args.out}\nIts visitors can read: {', '.join(public)}")
        if not args.no_serve:
            with browser.server(args.out, args.port) as server:
                print(f"Open http://127.0.0.1:{server.server_port}/ (Ctrl-C stops)", flush=True)
                with contextlib.suppress(KeyboardInterrupt):
                    server.serve_forever()


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command. It exits with 2 if the build fails."""
    try:
        _run(_parser().parse_args(argv))
    except (BuildError, OSError) as error:
        print(error, file=sys.stderr)
        raise SystemExit(2) from None


if __name__ == "__main__":
    main()
