"""The systems that are compared: installing each, and giving it an empty store."""

import contextlib
import os
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

from benchmarks.proxy import Proxy, proxy_to
from tests.support.offline import offline
from tests.support.postgres import Postgres, query
from tests.support.processes import free_port

ROOT = Path(__file__).parents[1]


class System(NamedTuple):
    label: str
    module: str
    """Its file in systems/, and the name of its environment."""
    package: str
    store: str


SYSTEMS = {
    "torpor-sqlite": System("Torpor, SQLite", "torpor", "torpor", "sqlite"),
    "torpor-postgres": System("Torpor, Postgres", "torpor", "torpor", "postgres"),
    "dbos-sqlite": System("DBOS, SQLite", "dbos", "dbos", "sqlite"),
    "dbos-postgres": System("DBOS, Postgres", "dbos", "dbos", "postgres"),
    "absurd": System("Absurd, Postgres", "absurd", "absurd_sdk", "postgres"),
    "restate": System("Restate", "restate", "restate", "restate"),
}
SHOWN = [name for name in SYSTEMS if name != "dbos-sqlite"]
"""Those that a run measures by default, and that the docs show."""

PINS = {
    "dbos": "dbos==3.9.0 SQLAlchemy==2.1.10 psycopg[binary]==3.3.11",
    "absurd": "absurd-sdk==0.5.1 absurdctl==0.5.1 psycopg[binary]==3.3.11",
    "restate": "restate-sdk[serve]==1.5.5 uvicorn==0.58.0 zttp==0.0.35 aiohttp==3.14.5",
}
PYDANTIC = "pydantic==2.14.4"
RESTATE_SERVER = "@restatedev/restate-server@1.8.1"


def environment(module: str) -> Path:
    return ROOT / ".rigs" / f"bench-{module}"


def python(system: System) -> Path:
    """The system's interpreter. A peer is installed on first use, beside this very Python."""
    if system.module not in PINS:
        return Path(sys.executable)
    folder = environment(system.module)
    pins = f"{PINS[system.module]} {PYDANTIC}"
    stamp = folder / ".installed"
    wanted = f"{sys.version} {pins} {RESTATE_SERVER}"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {system.module} into {folder} ...", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True, clear=True)
        pip = [str(folder / "bin" / "pip"), "--disable-pip-version-check", "--quiet"]
        subprocess.run([*pip, "install", *pins.split()], check=True)
        if system.module == "restate":
            # The package's install script reports to an analytics service.
            npm = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
            subprocess.run([*npm, "--prefix", str(folder), RESTATE_SERVER], check=True)
        stamp.write_text(wanted)
    return folder / "bin" / "python"


def start_again_offline(*arguments: str) -> NoReturn:
    """Become `python ARGUMENTS`, in a network namespace that has loopback and nothing else.

    Restate's server asks GitHub for its latest release, and has no setting to stop it.
    """
    command = offline(sys.executable, *arguments)
    os.execvp(command[0], command)


def temporary_files_are_in_memory() -> bool:
    command = ["stat", "--file-system", "--format=%T", tempfile.gettempdir()]
    return subprocess.check_output(command, text=True).strip() in ("tmpfs", "ramfs")


@contextlib.contextmanager
def durable_postgres() -> Iterator[Postgres]:
    # The log is kept so that its commits can be counted.
    with Postgres({"wal_keep_size": "1GB"}) as server:
        for setting in ("fsync", "synchronous_commit", "full_page_writes"):
            if query(server.url(), f"SHOW {setting}") != [("on",)]:
                raise RuntimeError(f"Postgres has {setting} off, so it is not durable.")
        query(server.url("template1"), "CREATE EXTENSION pg_walinspect")
        yield server


@contextlib.contextmanager
def empty_store(system: System, postgres: Postgres | None) -> Iterator[dict[str, Any]]:
    """Gives what the system's `open_system` needs to reach it."""
    with tempfile.TemporaryDirectory(prefix="torpor-benchmark-") as folder:
        if system.store == "sqlite":
            yield {"store": f"sqlite:///{folder}/runs.db"}
        elif system.store == "restate":
            yield from _restate(Path(folder))
        else:
            assert postgres
            url = postgres.new_database("benchmark")
            try:
                if system.module == "absurd":
                    init = [str(environment("absurd") / "bin" / "absurdctl"), "init", "-d", url]
                    subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
                yield {"store": url}
            finally:
                query(postgres.url(), "DROP DATABASE benchmark WITH (FORCE)")


@contextlib.contextmanager
def far_away(place: dict[str, Any]) -> Iterator[tuple[dict[str, Any], list[Proxy]]]:
    """The same Postgres store or Restate server, with a proxy on each path to or from it."""
    if "store" in place:
        port = urlsplit(place["store"]).port
        with proxy_to(port) as proxy:
            yield {"store": place["store"].replace(f":{port}/", f":{proxy.port}/")}, [proxy]
    else:
        with proxy_to(place["ingress"]) as ingress, proxy_to(place["service"]) as service:
            yield place | {"ingress": ingress.port, "to_service": service.port}, [ingress, service]


def _restate(folder: Path) -> Iterator[dict[str, Any]]:
    ports = {name: free_port() for name in ("node", "ingress", "admin", "service")}
    [program] = environment("restate").glob("node_modules/@restatedev/*/bin/restate-server")
    settings = {
        "DISABLE_TELEMETRY": "true",
        "LISTEN_MODE": "tcp",
        "BIND_IP": "127.0.0.1",
        "ADVERTISED_HOST": "127.0.0.1",
        "BIND_PORT": ports["node"],
        "INGRESS__BIND_ADDRESS": f"127.0.0.1:{ports['ingress']}",
        "ADMIN__BIND_ADDRESS": f"127.0.0.1:{ports['admin']}",
        "LOG_FILTER": "error,octocrab=off",
    }
    env = {f"RESTATE_{name}": str(value) for name, value in settings.items()}
    env |= {"PATH": os.defpath, "DO_NOT_TRACK": "1"}
    with subprocess.Popen([program, "--no-logo"], cwd=folder, env=env, stdout=sys.stderr) as server:
        try:
            yield ports | {"server": server.pid, "to_service": ports["service"]}
        finally:
            server.kill()
