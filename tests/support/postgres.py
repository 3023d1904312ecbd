"""A real Postgres server, and a real PgBouncer, on loopback and in temporary folders.

with Postgres() as server:
    url = server.new_database()
"""

import base64
import hashlib
import hmac
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.processes import eventually, free_port

PASSWORD = "not-a-secret"


def find_program(name):
    """The path of a program of Postgres or PgBouncer. Skips the test if it is missing."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    path = os.pathsep.join([*debian, os.environ["PATH"], "/usr/sbin"])
    found = shutil.which(name, path=path)
    return found or pytest.skip(f"{name} is not installed: run scripts/rigs/postgres")


def _verifier():
    """The password as SCRAM stores it, hashed once. The usual 4,096 times cost each connection."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), salt, iterations=1)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    parts = (base64.b64encode(part).decode() for part in (salt, stored_key, server_key))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*parts)


def query(url, sql, params=None):
    """Run one statement on a connection of its own, and give its rows."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, params)
        return cursor.fetchall() if cursor.description else []


class _Server:
    def __init__(self):
        find_program("postgres")  # Without the program, there is no user "postgres" either.
        self.port = free_port()
        self._process = None
        self.folder = Path(tempfile.mkdtemp(prefix="torpor-postgres-"))
        # Neither program runs as root.
        self._as_owner = {"cwd": self.folder}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "postgres")
            self._as_owner |= {"user": "postgres", "group": "postgres", "extra_groups": []}

    def url(self, database="postgres", user="postgres", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def log(self):
        return (self.folder / "log").read_text()

    def _launch(self, *command):
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_owner)
        eventually(self._answers)

    def _answers(self):
        assert self._process.poll() is None, self.log()
        try:
            return query(self.url(), "SELECT 1")
        except psycopg.OperationalError:
            return False

    def stop(self, crash=False):
        """With `crash`, Postgres takes no checkpoint, and recovers from its log when it starts."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc):
        self.close()


class Postgres(_Server):
    """`settings` are the server's, as in `{"shared_preload_libraries": "pg_cron"}`."""

    def __init__(self, settings=None):
        super().__init__()
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            **(settings or {}),
        }
        self._numbers = itertools.count(1)

    def start(self):
        if not (self.folder / "data").exists():
            (self.folder / "password").write_text(_verifier())
            (self.folder / "password").chmod(0o644)
            options = "--no-sync -U postgres -E UTF8 --locale=C -A scram-sha-256 --pwfile=password"
            initdb = [find_program("initdb"), *options.split(), "data"]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_owner)
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        self._launch(find_program("postgres"), "-D", "data", "-p", str(self.port), *settings)

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def new_database(self, name=None, options=""):
        """The URL of a new, empty database."""
        name = name or f"test_{next(self._numbers)}"
        query(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)


class PgBouncer(_Server):
    """A pooler in transaction mode, in front of `server`."""

    def __init__(self, server):
        super().__init__()
        self._server = server

    def start(self):
        (self.folder / "users").write_text(f'"postgres" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        for name in ("users", "pgbouncer.ini"):
            (self.folder / name).chmod(0o644)
        self._launch(find_program("pgbouncer"), "pgbouncer.ini")

    def through(self, url):
        """The server's URL, turned into the pooler's."""
        return url.replace(f":{self._server.port}/", f":{self.port}/")

    def close(self):
        if self._process:
            self._process.kill()
        super().close()
