"""The archive's app on the platforms that run it in a process of their own, in real time."""

import contextlib
import copy
import dataclasses
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import httpx
from playwright.sync_api import Error

import torpor
from tests.adapters.browser.tabs import served
from tests.adapters.cloudflare.workerd import TOKEN, Workerd
from tests.adapters.supabase import project
from tests.formats import archive
from tests.support.chromium import chromium


def entry_file(folder, code):
    """Write the module that a user would deploy, beside a copy of archive.py."""
    app = folder / "app"
    app.mkdir()
    shutil.copy(archive.__file__, app)
    if archive.WRITING:
        code += "\nimport os\nos.environ['TORPOR_BUILD'] = 'then'\narchive.WRITING = True"
    (app / "entry.py").write_text(code)
    return app / "entry.py"


WORKER = """
import archive, torpor_cloudflare
Default, TorporRecord, TorporIndex = torpor_cloudflare.entrypoints(archive.app)
"""


@contextlib.contextmanager
def worker(folder, modules, code=WORKER):
    """A client of a Worker whose objects are in `folder`/storage."""
    entry = entry_file(folder, code)
    with (
        Workerd(folder, modules, [entry, entry.with_name("archive.py")]) as workerd,
        torpor.connect_sync(workerd.url, token=TOKEN) as client,
    ):
        try:
            yield client
        finally:
            print(workerd.log)


def edge_function(folder):
    """Build it, and give its supabase folder."""
    code = "import archive, torpor_supabase\nfunction = torpor_supabase.EdgeFunction(archive.app)"
    return project.build(folder, f"--entry={entry_file(folder, code)}")


@contextlib.contextmanager
def edge_instance(built, database):
    """A client of the function, and a function that sends it the rings in pg_net's queue."""
    settings = {"SUPABASE_URL": "http://127.0.0.1:9", "SUPABASE_DB_URL": database.as_owner}
    with (
        project.Instance(built, **settings) as instance,
        torpor.connect_sync(instance.url, token=project.TOKEN) as client,
    ):

        def deliver():
            for _, body, headers in database.take_requests():
                reply = httpx.post(f"{instance.url}/wake", json=body, headers=headers, timeout=120)
                reply.raise_for_status()

        yield client, deliver


@contextlib.contextmanager
def pg_cron(database, deliver):
    stopped = threading.Event()

    def watch():
        while not stopped.wait(0.2):
            database.sql("SELECT torpor.ring_due()")
            deliver()

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


@contextlib.contextmanager
def browser_page(folder):
    """A page of the app's site, in which Torpor has not been started."""
    entry = entry_file(
        folder, "import archive, torpor_browser\ntab = torpor_browser.Tab(archive.app)"
    )
    (folder / "page").mkdir()
    (folder / "page" / "index.html").write_text("<!doctype html><title>Archive</title>")
    with (
        served(folder / "out", f"--entry={entry}", f"--page={folder / 'page'}") as url,
        chromium(folder / "profile") as browser,
    ):
        page = browser.new_page()
        page.goto(url)
        yield page


def copy_indexeddb(page, stored=None):
    """Give a dump of the page's database, or make the database from the dump `stored`."""
    script = Path(__file__).with_name("indexeddb.js").read_text()
    return page.evaluate(script, ["torpor", stored])


class PageClient:
    """Starts Torpor in the page, and offers its JavaScript calls as the story's client."""

    def __init__(self, page):
        self._page = page
        self._options = {}
        page.evaluate("async () => { torpor = await (await import('./torpor/torpor.js')).boot() }")

    def start(self, id, workflow, **arguments):
        return self.get(self._call("start", id, workflow, arguments, self._options))

    def options(self, **options):
        client = copy.copy(self)
        client._options = options
        return client

    def signal_with_start(self, id, name, payload, workflow):
        self._call("signalWithStart", id, name, payload, workflow, {}, self._options)

    def publish(self, name, payload, keep):
        return self._call("publish", name, payload, {"keep": keep})

    def schedule(self, name, cron, workflow, **arguments):
        self._call("schedule", name, cron, {"workflow": workflow, "args": arguments})

    def resolve(self, promise_id, value):
        self._call("resolve", promise_id, value)

    def list(self, **filters):
        return [self.get(run["id"]) for run in self._call("list", filters)["runs"]]

    def get(self, id):
        call = self._call
        return SimpleNamespace(
            id=id,
            info=lambda: SimpleNamespace(**call("info", id)),
            history=lambda: [SimpleNamespace(**event) for event in call("history", id)["events"]],
            result=lambda timeout: call("result", id, timeout),
            send_signal=lambda name, payload, key=None: call("signal", id, name, payload, key),
            suspend=lambda: call("suspend", id),
            resume=lambda: call("resume", id),
            cancel=lambda: call("cancel", id),
            retry=lambda: call("retry", id),
            ask=lambda name, payload, **options: call("ask", id, name, payload, options),
            fork=lambda at, new_id: call("fork", id, at, new_id),
            delete=lambda **options: call("delete", id, options),
            stream=lambda: self._stream(id),
        )

    def _stream(self, id):
        items = self._page.evaluate("id => Array.fromAsync(torpor.stream(id))", id)
        return [SimpleNamespace(**item) for item in items]

    def _call(self, method, *args):
        args = [dataclasses.asdict(arg) if dataclasses.is_dataclass(arg) else arg for arg in args]
        try:
            return self._page.evaluate("([name, args]) => torpor[name](...args)", [method, args])
        except Error as error:
            if "RunNotFound" in f"{error.name} {error.message}":
                raise torpor.RunNotFound(error.message) from error
            if "TimeoutError" in f"{error.name} {error.message}":
                raise TimeoutError(error.message) from error
            raise
