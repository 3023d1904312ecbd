"""A Supabase project on loopback: real Postgres, pg_cron and Deno, and a stand-in for pg_net."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import httpx
import psycopg

from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.postgres import Postgres, query
from tests.support.processes import eventually
from tests.support.rigs import ROOT, rig
from torpor_cli.bundle.downloads import POSTGRES, Downloads

TOKEN = "test-token"
HOST = "db.example.supabase.co"
AUTH = {"Authorization": f"Bearer {TOKEN}"}

# As on Supabase, the owner is no superuser. Its default privileges are laxer than there.
_SETUP = """
CREATE ROLE owner LOGIN;
CREATE ROLE anon;
CREATE ROLE authenticated;
GRANT CREATE ON DATABASE postgres TO owner;
ALTER DEFAULT PRIVILEGES FOR ROLE owner GRANT ALL ON SCHEMAS TO anon, authenticated;
ALTER DEFAULT PRIVILEGES FOR ROLE owner GRANT ALL ON TABLES TO anon, authenticated;
ALTER DEFAULT PRIVILEGES FOR ROLE owner GRANT ALL ON SEQUENCES TO anon, authenticated;
ALTER DEFAULT PRIVILEGES FOR ROLE owner GRANT ALL ON ROUTINES TO anon, authenticated;
CREATE EXTENSION pg_cron;
GRANT USAGE ON SCHEMA cron TO owner;

CREATE SCHEMA net AUTHORIZATION owner;
SET ROLE owner;
CREATE TABLE net.queue (id bigserial, url text, body jsonb, headers jsonb);
CREATE FUNCTION net.http_post(
    url text, body jsonb DEFAULT '{}', params jsonb DEFAULT '{}', headers jsonb DEFAULT '{}',
    timeout_milliseconds integer DEFAULT 5000
) RETURNS bigint LANGUAGE sql AS
    'INSERT INTO net.queue (url, body, headers) VALUES ($1, $2, $4) RETURNING id';
"""


def run_build(out, *options):
    """With -S, since the build may count on no installed package."""
    command = [sys.executable, "-S", ROOT / "infra/supabase/build.py", f"--out={out}", *options]
    return subprocess.run([*command, f"--cache={rig('pyodide')}"], capture_output=True, text=True)


def build(folder, *options):
    """Run the build command, and give the supabase folder that it made in `folder`."""
    done = run_build(folder / "supabase", *options)
    assert done.returncode == 0, done.stderr
    # Supabase's CLI would bundle this package.
    (folder / "node_modules").symlink_to(Downloads(rig("pyodide")).npm(POSTGRES))
    (folder / "package.json").write_text(json.dumps({"dependencies": dict([POSTGRES.split("@")])}))
    return folder / "supabase"


def make_certificates(folder):
    """ca.crt, and server.crt with its key. Supabase too has an authority of its own."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.crt",
        "-subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key "
        f"-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{HOST}",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    return folder


class Database(Postgres):
    def __init__(self, built, *, cron):
        rig("pg-cron")
        super().__init__({"shared_preload_libraries": "pg_cron", "cron.host": "127.0.0.1"})
        self._built, self._cron = built, cron
        self.as_owner = self.url(user="owner")

    def __enter__(self):
        super().__enter__()
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise
        return self

    def _set_up(self):
        rules = self.folder / "data" / "pg_hba.conf"
        rules.write_text(f"host all owner 127.0.0.1/32 trust\n{rules.read_text()}")
        query(self.url(), "SELECT pg_reload_conf()")
        query(self.url(), _SETUP)
        with psycopg.connect(self.as_owner) as connection:
            for migration in sorted((self._built / "migrations").iterdir()):
                connection.execute(migration.read_text())
            if not self._cron:
                connection.execute("SELECT cron.unschedule('torpor')")

    def offer_tls(self, certificates):
        """With a certificate for `HOST`, from the folder that `make_certificates` has filled."""
        for name in ("server.crt", "server.key"):
            copy = Path(shutil.copy(certificates / name, self.folder / "data"))
            shutil.chown(copy, copy.parent.owner())
        query(self.url(), "ALTER SYSTEM SET ssl = on")
        self.restart()

    def sql(self, statement, *params):
        return query(self.as_owner, statement, params or None)

    def take_requests(self):
        """What pg_net was asked to send, as `(url, body, headers)`."""
        rows = self.sql("DELETE FROM net.queue RETURNING id, url, body, headers")
        return [row[1:] for row in sorted(rows, key=lambda row: row[0])]


class Instance:
    """One process of a built function. With `once`, it ends after one request."""

    def __init__(self, built, *, once=False, **settings):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        env = {"DENO_DIR": built.parent / "deno", "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}
        options = "--no-config --no-remote --node-modules-dir=manual --allow-read --allow-env"
        index = (built / "functions/torpor/index.js").as_uri()
        edge = built.parent / "edge.js"
        if not edge.exists():
            edge.write_text(Path(__file__).with_name("edge.js").read_text())
        self.process = subprocess.Popen(
            [
                *[Downloads(rig("pyodide")).deno(), "run", *options.split()],
                # Port 0 lets TLS check a certificate's name, and allows no connection.
                *[f"--allow-net=127.0.0.1,{HOST}:0", edge, index, *["once"] * once],
            ],
            env={"TORPOR_TOKEN": TOKEN, **env, **settings},
            cwd=built.parent,
            stdout=self._log,
            stderr=self._log,
        )
        self.url = f"http://127.0.0.1:{eventually(self._port)}/torpor"

    def _port(self):
        found = re.search(r"port: (\d+)\n", self.log())
        assert found or self.process.poll() is None, self.log()
        return found and found[1]

    def log(self):
        return Path(self._log.name).read_text()

    def wait(self):
        """What the process used, and the CPU seconds of the thread that runs JavaScript."""
        os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT)
        nanoseconds = Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        return usage, int(nanoseconds) / 1e9

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.process.kill()
        self.process.wait()
        print(self.log())
        self._log.close()


@contextlib.contextmanager
def gateway(built, database):
    """Supabase's front door, at its coldest: each request gets a process of its own."""

    class Handler(QuietHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = self.path.removeprefix("/functions/v1/torpor")
            settings = {"SUPABASE_URL": server.url, "SUPABASE_DB_URL": database.as_owner}
            with Instance(built, once=True, **settings) as instance:
                server.served.append(path)
                headers = dict(self.headers)
                reply = httpx.post(instance.url + path, content=body, headers=headers, timeout=120)
                self.send_response(reply.status_code)
                self.end_headers()
                self.wfile.write(reply.content)
                self.connection.shutdown(1)
                instance.process.wait(120)

    with LoopbackServer(Handler) as server:
        server.http.daemon_threads = False
        server.served = []
        yield server


@contextlib.contextmanager
def pg_net(database, *, ring=False):
    """Sends what is queued, as pg_net's worker does. With `ring`, it does pg_cron's part too."""
    stop = threading.Event()

    def work():
        while not stop.wait(0.1):
            if ring:
                database.sql("SELECT torpor.ring_due()")
            for url, body, headers in database.take_requests():
                with contextlib.suppress(httpx.TransportError):
                    httpx.post(url, json=body, headers=headers, timeout=120)

    worker = threading.Thread(target=work)
    worker.start()
    try:
        yield
    finally:
        stop.set()
        worker.join()
