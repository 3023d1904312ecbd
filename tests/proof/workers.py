"""Worker processes for the long checks, and the store that they share.

python -m tests.proof.workers MODULE LEASE      is one such worker, for that module's `app`
"""

import asyncio
import contextlib
import importlib
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import torpor
from tests.support.processes import TORPOR

ROOT = Path(__file__).parents[2]
LOG_FORMAT = "%(asctime)s %(process)d %(levelname)s %(message)s"


class Workers(contextlib.AbstractContextManager):
    """Starts workers, and kills those that are left at the end. Their output goes to `log`."""

    def __init__(self, folder, store, module, lease):
        self.log = folder / "workers.log"
        self.effects = folder / "effects"
        self.effects.touch()
        self._module = module
        self._lease = lease
        self._settings = {
            "TORPOR_STORE": store,
            "EFFECTS": str(self.effects),
            "TMPDIR": str(folder),
            "PYTHONFAULTHANDLER": "1",
            "PYTHONUNBUFFERED": "",  # Or a line takes several writes, and those of others cut in.
        }
        self._started = []

    def start(self, **settings):
        """A worker has a session of its own, and ends when this process does.

        When a shell ends, a stopped process in one of its jobs is sent SIGHUP. So in this process's
        session, a worker that was frozen at that moment would die without a word.
        """
        options = {"start_new_session": True, "stdin": subprocess.PIPE}
        return self._launch(__name__, [self._module, self._lease], settings, **options)

    def serve(self, module, listener, **settings):
        """Start a process that is like a worker, and that also answers on this socket."""
        options = {"start_new_session": True, "stdin": subprocess.PIPE}
        socket = listener.fileno()
        arguments = [socket, self._lease]
        return self._launch(module, arguments, settings, pass_fds=[socket], **options)

    def torpor(self, *arguments, **settings):
        """Run the command line with the workers' settings, and wait for it."""
        command = [TORPOR, *map(str, arguments)]
        environment = os.environ | self._settings | settings
        return subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=180
        )

    def is_ready(self, worker):
        log = self.log.read_text()
        assert worker.poll() is None, f"{worker.pid} ended with {worker.returncode}:\n{log[-3000:]}"
        return f"Worker {worker.pid} works with" in log

    def run_module(self, module, *arguments, **settings):
        return self._launch(module, arguments, settings)

    def _launch(self, module, arguments, settings, **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        with self.log.open("a") as log:
            environment = os.environ | self._settings | settings
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, **options
            )
        self._started.append(process)
        return process

    def __exit__(self, *exc):
        for worker in self._started:
            worker.kill()
            worker.wait()
            if worker.stdin:
                worker.stdin.close()


@contextlib.contextmanager
def new_store(kind, folder):
    """Gives the URL of an empty store, and its server if it has one."""
    if kind == "sqlite":
        yield f"sqlite:///{folder}/runs.db", None
        return
    from tests.support.postgres import Postgres  # A worker should not pay for importing pytest.

    with Postgres({"autovacuum_naptime": "15s"}) as server:
        yield server.new_database(), server


async def until_stopped():
    """Say that this process is ready, and wait for SIGTERM or for its starter's end."""
    stopping = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    loop.add_reader(sys.stdin, stopping.set)  # Nothing is written there, so this is its end.
    print(f"Worker {os.getpid()} works with {Path(torpor.__file__).parent}", flush=True)
    await stopping.wait()


async def work(module, lease):
    code = importlib.import_module(module)
    observers = getattr(code, "observers", ())
    async with torpor.Worker(code.app, lease=lease, grace=0.2, observers=observers):
        await until_stopped()


if __name__ == "__main__":
    logging.basicConfig(format=LOG_FORMAT)
    asyncio.run(work(sys.argv[1], float(sys.argv[2])))
