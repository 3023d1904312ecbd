"""The Edge function on Deno 2.1, with Postgres and pg_cron. Only pg_net is a stand-in."""

import contextlib
import json
import shutil
import time
import tomllib
from http.client import HTTPConnection
from pathlib import Path

import httpx
import psycopg
import pytest

import torpor
from tests.adapters.browser import probes, web
from tests.adapters.supabase.project import (
    AUTH,
    HOST,
    TOKEN,
    Database,
    Instance,
    build,
    gateway,
    make_certificates,
    pg_net,
    run_build,
)
from tests.support.doctor import doctor, faults
from tests.support.postgres import query
from tests.support.processes import Listener, eventually, free_port
from tests.support.uploads import PRIVATE, fill
from torpor.model.timer import FRESH
from torpor.testing.contract import CHECKS

NOWHERE = "http://127.0.0.1:9"
ENDED = ("completed", "failed", "stalled")


@pytest.fixture(scope="module")
def countdown(tmp_path_factory):
    return build(tmp_path_factory.mktemp("countdown"))


@pytest.fixture(scope="module", autouse=True)
def with_cron(countdown):
    """Started first, so that the other tests fill the wait for pg_cron's first minute."""
    with Database(countdown, cron=True) as database:
        yield database


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def built(tmp_path_factory, certificates):
    folder = tmp_path_factory.mktemp("probes")
    app = fill(folder / "app", PRIVATE)
    shutil.copy(certificates / "ca.crt", app)
    shutil.copy(probes.__file__, app)
    shutil.copy(Path(__file__).with_name("on_probes.py"), app)
    (app / "data.txt").write_text("beside the code")
    (app / ".env").write_text("PROBE_SECRET=at build time")
    return build(folder, f"--entry={app / 'on_probes.py'}")


@pytest.fixture(scope="module")
def server(countdown):
    with Database(countdown, cron=False) as database:
        yield database


@pytest.fixture
def database(server):
    server.sql("DELETE FROM net.queue; DELETE FROM torpor.records WHERE kind = 'run'")
    return server


def instance_of(built, database, **settings):
    usual = {"SUPABASE_URL": NOWHERE, "SUPABASE_DB_URL": database.as_owner, "PROBE_SECRET": "usual"}
    return Instance(built, **usual | settings)


def new_client(**options):
    """Deno may close a connection after a reply that left the request's body unread."""
    return httpx.Client(timeout=120, limits=httpx.Limits(max_keepalive_connections=0), **options)


def client_of(instance):
    return new_client(base_url=instance.url, headers=AUTH)


@pytest.fixture(scope="module")
def warm(built, server):
    with (
        instance_of(built, server, TORPOR_EVENT_TOKEN="for events") as instance,
        client_of(instance) as http,
    ):
        yield http


@pytest.fixture
def api(warm, database):
    """A warm instance, with the address under which the database knows it."""
    warm.post("/sweep").raise_for_status()
    url = str(warm.base_url).rstrip("/")
    database.sql("SELECT torpor.register_function('probes', %s)", url)
    return warm


def start(api, workflow, id="run", **args):
    api.post("/runs", json={"id": id, "workflow": workflow, "args": args}).raise_for_status()


def when(api, holds, id="run"):
    def check():
        time.sleep(0.1)
        return holds(run := api.get(f"/runs/{id}").json()) and run

    return eventually(check, 200)


def finish(api, database, id="run"):
    with pg_net(database, ring=True):
        return when(api, lambda run: run["status"] in ENDED, id)


def result_of(api, database, workflow, **args):
    start(api, workflow, **args)
    run = finish(api, database)
    assert run["status"] == "completed", run
    return run["result"]


def rung(database):
    database.sql("SELECT torpor.ring_due()")
    return [body["id"] for _, body, _ in database.take_requests()]


def test_the_store_meets_the_contract_inside_deno(api, database):
    assert result_of(api, database, "contract") == {"ran": len(CHECKS), "failures": {}}


def test_a_step_uses_httpx_as_it_does_elsewhere(api, database):
    with web.web_server() as site:
        found = result_of(
            api, database, "http", url=site.url, closed=f"http://127.0.0.1:{free_port()}"
        )
        assert found == web.EXPECTED | {"unfollowed": 302}
        eventually(lambda: {"/hang", "/hang?cancelled"} <= set(site.hung_up))


def test_a_library_in_the_bundle_is_not_guarded_as_the_users_own_code(api, database):
    assert result_of(api, database, "form") == "POST"


def test_blocking_httpx_fails_at_once_and_says_to_use_an_async_step(api, database):
    start(api, "blocking", url=NOWHERE)
    assert "Make the step an `async def`" in finish(api, database)["error"]


def test_a_proxy_that_fetch_would_bypass_is_refused(api, database):
    start(api, "proxied", url=NOWHERE)
    assert "cannot honour proxy=" in finish(api, database)["error"]


def test_models_children_large_values_signals_and_promises_work(api, database):
    start(api, "tour", "tour é 1", order={"item": "tea", "quantity": 3})
    api.post("/runs/tour é 1/signals/go", json={"item": "thé", "quantity": 1}).raise_for_status()
    with pg_net(database, ring=True):
        promise = when(api, lambda run: run.get("progress"), "tour é 1")["progress"]
    httpx.post(f"{api.base_url}promises/{promise}/resolve", json=7, timeout=120).raise_for_status()
    assert finish(api, database, "tour é 1")["result"] == probes.TOUR


def test_a_client_reaches_the_runs_by_the_functions_url_or_by_the_database(api, database):
    with pg_net(database, ring=True):
        for target, options in ((str(api.base_url), {"token": TOKEN}), (database.as_owner, {})):
            with torpor.connect_sync(target, app="probes", **options) as client:
                assert client.start(None, "double", number="21").result(timeout=120) == 42


def test_a_step_that_spins_on_the_event_loop_does_not_starve_timers(api, database):
    assert result_of(api, database, "spinning") == "woken"


def test_a_run_hands_over_before_it_reaches_the_limit_on_cpu_time(api, database):
    start(api, "heavy")
    wakes = 0

    def wake_if_due():
        nonlocal wakes
        for id in rung(database):
            wakes += 1
            api.post("/wake", json={"id": id}).raise_for_status()
        return database.sql(
            "SELECT 1 FROM torpor.records WHERE status = 'completed' AND id = 'run'"
        )

    eventually(wake_if_due)
    assert api.get("/runs/run").json()["result"] == [1] * 5
    assert wakes >= 3


def wake_together(url, ids):
    """Threads would not do: on a busy machine the last is late, and gets a new allowance."""
    with contextlib.ExitStack() as stack:
        connections = [HTTPConnection(url.host, url.port, timeout=120) for _ in ids]
        for connection in connections:
            stack.callback(connection.close)
            connection.connect()
        headers = AUTH | {"Content-Type": "application/json"}
        for connection, id in zip(connections, ids, strict=True):
            connection.request("POST", f"{url.path}wake", json.dumps({"id": id}), headers)
        for connection in connections:
            reply = connection.getresponse()
            assert 200 <= reply.status < 300, reply.read()


def test_twenty_runs_that_are_due_together_share_one_allowance_and_are_rung_again(api, database):
    ids = [f"run-{n}" for n in range(20)]
    for id in ids:
        start(api, "heavy", id)
    assert rung(database) + rung(database) == ids
    wake_together(api.base_url, ids)
    unanswered = """SELECT 1 FROM torpor.records r LEFT JOIN torpor.rings g USING (id)
        WHERE r.kind = 'run' AND (r.writer = g.writer OR r.state ~ '"holder"')"""
    eventually(lambda: not database.sql(unanswered))
    # Each step takes 0.3 s, and the instance may have had only one second left.
    with torpor.connect_sync(database.as_owner, app="probes") as client:
        steps = {(id, event.call) for id in ids for event in client.handle(id).history()}
    assert 1 <= len([call for _, call in steps if call]) <= 3


def test_a_database_webhook_goes_to_the_hook_with_a_token_that_opens_nothing_else(api, database):
    url = str(api.base_url).rstrip("/")
    token = {"Authorization": "Bearer for events"}
    row = {"id": 17, "number": 21}
    event = {"type": "INSERT", "table": "orders", "schema": "public", "record": row}
    with new_client() as http:
        assert http.post(url, json=event).status_code == 401
        assert http.get(f"{url}/runs", headers=token).status_code == 401
        assert http.post(url, content="{", headers=token).status_code == 400
        assert http.post(url, json={"id": "run"}, headers=token).status_code == 500
        for _ in range(2):
            assert http.post(url, json=event, headers=token).status_code == 204
    assert finish(api, database, "orders-17")["result"] == 42


def test_the_doctor_names_a_cron_job_that_is_missing_and_its_fix_works(built, countdown):
    port = free_port()
    settings = {"TORPOR_URL": f"http://127.0.0.1:{port}/torpor", "PORT": str(port)}
    with (
        Database(countdown, cron=False) as database,
        instance_of(built, database, **settings) as one,
        pg_net(database, ring=True),
    ):
        findings = doctor(one.url, TOKEN)
        assert faults(findings) == {"cron job"}
        database.sql(findings["cron job"]["fix"].partition("\n")[2])
        assert not faults(doctor(one.url, TOKEN))


def test_another_function_on_the_database_does_not_take_the_apps_rings(api, built, database):
    before = database.sql("SELECT url FROM torpor.functions")
    with instance_of(built, database, SUPABASE_URL="http://127.0.0.1:7") as one:
        reply = httpx.get(f"{one.url}/runs", headers=AUTH, timeout=120)
    assert "belongs to another function" in reply.json()["detail"]
    assert database.sql("SELECT url FROM torpor.functions") == before


def test_supabases_own_host_is_reached_only_by_tls_with_a_known_authority(built, certificates):
    with Database(built, cron=False) as database:
        url = database.as_owner.replace("127.0.0.1", HOST)
        hosted = {"SUPABASE_DB_URL": f"{url}?sslmode=prefer"}
        with instance_of(built, database, **hosted) as one, client_of(one) as api:
            assert "does not support SSL" in api.get("/runs").json()["detail"]
            database.offer_tls(certificates)
            detail = api.get("/runs").json()["detail"]
            assert "UnknownIssuer" in detail
            assert "PGSSLROOTCERT" in detail
        with instance_of(built, database, TORPOR_STORE=f"{url}?sslmode=prefer") as one:
            assert httpx.get(f"{one.url}/runs", headers=AUTH, timeout=120).is_success
        trusting = hosted | {"PGSSLROOTCERT": "ca.crt"}
        with instance_of(built, database, **trusting) as one, client_of(one) as api:
            (database.folder / "data" / "pg_hba.conf").write_text(
                "hostssl all all 127.0.0.1/32 trust\n"
            )
            database.restart()
            start(api, "double", number=21)
            database.restart()
            eventually(lambda: api.post("/wake", json={"id": "run"}).is_success)
            assert when(api, lambda run: run["status"] in ENDED)["result"] == 42


def test_the_snapshot_freezes_no_secret_clock_or_randomness(built, database):
    seen = []
    for secret in ("first", "second"):
        began = time.time()
        settings = {"PROBE_SECRET": secret, "PROBE_OPENED": "1"}
        with instance_of(built, database, **settings) as one, client_of(one) as api:
            start(api, "surroundings", secret)
            api.post("/wake", json={"id": secret})
            seen.append(found := when(api, lambda run: run["status"] in ENDED, secret)["result"])
        assert found["secret"] == secret
        assert began <= found["time"] <= time.time()
    assert seen[0]["random"] != seen[1]["random"]
    assert seen[0]["uuid"] != seen[1]["uuid"]
    assert found["data"] == "beside the code"
    assert not {name.partition("/")[0] for name in PRIVATE} & {*found["files"]}
    assert found["imported late"] == [], "These cost each cold start CPU: add them to the snapshot."
    assert "/app/data.txt" in found["opened"]
    archives = [path for path in found["opened"] if path.endswith(".zip")]
    assert archives == [], "Reading the index of one costs each cold start CPU."


def test_a_sleep_of_30_days_is_rung_neither_early_nor_late(api, database):
    start(api, "month")
    with pg_net(database, ring=True):
        when(api, lambda run: run["status"] == "waiting")
    [(left,)] = database.sql(
        "SELECT due_at - extract(epoch FROM now()) FROM torpor.records WHERE id = 'run'"
    )
    assert 30 * 86400 - 300 < left <= 30 * 86400
    assert rung(database) == []
    database.sql("UPDATE torpor.records SET due_at = due_at - 30 * 86400 WHERE id = 'run'")
    assert rung(database) == ["run"]


def test_a_sleeper_is_rung_just_early_and_the_function_waits_out_the_rest(api, database):
    start(api, "month")
    with pg_net(database, ring=True):
        when(api, lambda run: run["status"] == "waiting")
    [(revision,)] = database.sql("SELECT revision FROM torpor.records WHERE id = 'run'")
    database.sql(
        "UPDATE torpor.records SET due_at = extract(epoch FROM now()) + 0.85 WHERE id = 'run';"
        "SELECT torpor.ring_due()"
    )
    [(url, body, key)] = database.take_requests()
    assert body == {"id": "run", "generation": FRESH}
    assert api.post(url, json=body, headers=key).json()["store"]
    woken = "SELECT 1 FROM torpor.records WHERE id = 'run' AND revision > %s"
    eventually(lambda: database.sql(woken, revision))


def test_an_unanswered_ring_is_repeated_ever_more_slowly_until_the_run_changes(api, database):
    start(api, "month")
    pauses = []
    for _ in range(8):
        assert rung(database) == ["run"]
        pauses += database.sql("SELECT pause::int FROM torpor.rings")[0]
        if pauses[-1] > 60:
            assert rung(database) == []
        database.sql("UPDATE torpor.rings SET again_at = again_at - pause")
    assert pauses == [5, 10, 20, 40, 80, 160, 300, 300]
    assert rung(database) == ["run"]
    database.sql("UPDATE torpor.records SET writer = 'another' WHERE id = 'run'")
    assert rung(database) == ["run"]


def test_a_backlog_is_rung_oldest_first_and_a_few_at_a_time(api, database):
    ids = [f"run-{n}" for n in range(13)]
    for id in ids:
        start(api, "month", id)
    assert rung(database) == ids[:10]
    assert rung(database)[-3:] == ids[10:]


def test_only_the_token_opens_the_api_and_the_databases_key_only_wakes(api, database):
    start(api, "month")
    database.sql("SELECT torpor.ring_due()")
    [(url, body, key)] = database.take_requests()
    base = url.removesuffix("/wake")
    assert key["Authorization"] != AUTH["Authorization"]
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert httpx.post(url, json=body, headers=headers, timeout=120).status_code == 401
    assert httpx.get(f"{base}/runs", headers=key, timeout=120).status_code == 401
    assert httpx.post(f"{base}/runs/run/cancel", headers=key, timeout=120).status_code == 401
    assert httpx.get(f"{base}/healthz", timeout=120).status_code == 200
    assert httpx.post(url, json=body, headers=key, timeout=120).status_code == 200
    when(api, lambda run: run["status"] == "waiting")


def test_a_body_past_the_limit_is_refused_and_the_function_goes_on(api):
    start(api, "month")
    body = (b" " * 65536 for _ in range(65))
    assert api.post("/runs/run/signals/go", content=body).status_code == 413
    assert api.post("/runs/run/cancel", json={"force": True}).is_success
    assert api.delete("/runs/run").is_success
    assert api.get("/runs").json()["runs"] == []


@pytest.mark.parametrize("role", ["anon", "authenticated"])
def test_supabases_api_roles_can_reach_nothing(api, database, role):
    start(api, "month")
    granted = query(
        database.url(),
        """SELECT relname FROM pg_class
        WHERE relnamespace = 'torpor'::regnamespace AND relkind = 'r'
            AND has_table_privilege(%(role)s, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')
        UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'torpor'::regnamespace
            AND has_function_privilege(%(role)s, oid, 'EXECUTE')""",
        {"role": role},
    )
    assert granted == []
    with psycopg.connect(database.url()) as connection:
        connection.execute(f"GRANT USAGE ON SCHEMA torpor TO {role}")
        connection.execute(f"GRANT SELECT ON torpor.records, torpor.functions TO {role}")
        connection.execute(f"SET ROLE {role}")
        for table in ("records", "functions"):
            assert connection.execute(f"SELECT * FROM torpor.{table}").fetchall() == []
        connection.rollback()
        connection.execute(f"SET ROLE {role}")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="schema torpor"):
            connection.execute("SELECT * FROM torpor.records")


def test_only_torpors_old_rows_are_trimmed_from_pg_crons_log(database):
    [(own, trim)] = database.sql("SELECT jobid, command FROM cron.job WHERE jobname ~ 'trim'")
    log = """INSERT INTO cron.job_run_details (jobid, username, command, end_time)
        VALUES (%s, 'owner', %s, now() - %s * interval '1 day')"""
    for row in ((own, "old", 8), (own, "recent", 6), (own + 1, "another job's", 8)):
        query(database.url(), log, row)
    database.sql(trim)
    kept = {command for (command,) in database.sql("SELECT command FROM cron.job_run_details")}
    assert kept - {trim, "CALL torpor.watch()"} == {"recent", "another job's"}


def test_the_function_outlives_a_restart_of_postgres(api, database):
    start(api, "spinning")
    database.restart()
    assert finish(api, database)["result"] == "woken"


def test_a_url_that_was_pasted_from_an_integration_is_taken(built, database):
    url = database.as_owner.replace("postgresql", "postgresql+asyncpg", 1)
    url += "?pgbouncer=true&supa=base-pooler.x&ssl=disable"
    with instance_of(built, database, TORPOR_STORE=url) as one, client_of(one) as api:
        assert api.get("/runs").status_code == 200


def test_a_database_without_the_migrations_is_named_as_the_cause(built, database):
    url = database.new_database()
    with instance_of(built, database, SUPABASE_DB_URL=url) as one, client_of(one) as api:
        reply = api.get("/runs")
    assert reply.is_server_error
    assert "supabase db push" in reply.json()["detail"]


def test_a_build_adds_to_a_project_and_keeps_what_was_there(tmp_path):
    config = b'project_id = "shop"\r\n[functions.mail]\r\nverify_jwt = true'
    (tmp_path / "functions/mail").mkdir(parents=True)
    (tmp_path / "config.toml").write_bytes(config)
    refused = run_build(tmp_path, "--name=mail")
    assert (refused.returncode, "holds another function" in refused.stderr) == (2, True)
    assert run_build(tmp_path, "--name=flows").returncode == 0
    functions = tomllib.loads((tmp_path / "config.toml").read_text())["functions"]
    assert functions["mail"] == {"verify_jwt": True}
    assert functions["flows"]["verify_jwt"] is False
    assert (tmp_path / functions["flows"]["entrypoint"]).is_file()
    assert [*tmp_path.glob(functions["flows"]["static_files"][0])]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("entry.py", "def broken(:", "SyntaxError"),
        ("requirements.txt", "\ufeffTorpor[supabase]\r\n", "another project"),
    ],
)
def test_a_build_that_cannot_work_says_why(tmp_path, name, text, message):
    (tmp_path / "entry.py").touch()
    (tmp_path / name).write_text(text)
    done = run_build(tmp_path / "out", f"--entry={tmp_path / 'entry.py'}")
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "out").exists()


def test_pg_cron_finishes_the_countdown_with_a_new_process_for_each_wake(countdown, with_cron):
    with Listener() as listener, gateway(countdown, with_cron) as door, pg_net(with_cron):
        run = {"workflow": "countdown", "args": {"count": 2, "delay": "4s", "url": listener.url}}
        url = f"{door.url}/functions/v1/torpor/runs"
        httpx.post(url, json=run | {"id": "run"}, headers=AUTH, timeout=120).raise_for_status()
        done = "SELECT 1 FROM torpor.records WHERE id = 'run' AND status = 'completed'"
        eventually(lambda: time.sleep(0.2) or with_cron.sql(done), 240)
    assert listener.messages == ["Countdown: 2", "Countdown: 1", "Done"]
    assert listener.times[2] - listener.times[1] >= 4
    assert door.served.count("/wake") >= 3
    assert (
        with_cron.sql("SELECT return_message FROM cron.job_run_details WHERE status = 'failed'")
        == []
    )
