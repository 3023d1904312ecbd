"""The subscription service, on a real Postgres and a payment API on loopback."""

import socket
import subprocess
import threading
from pathlib import Path

import pytest
import uvicorn
from fastapi.testclient import TestClient

from examples.subscriptions.billing import flows, steps, web
from examples.subscriptions.payment_api import PaymentApi
from tests.support.postgres import Postgres, query
from tests.support.processes import TORPOR, eventually


@pytest.fixture(scope="module")
def server():
    with Postgres() as running:
        yield running


@pytest.fixture
def url(server, monkeypatch):
    url = server.new_database()
    monkeypatch.setenv("TORPOR_STORE", url.replace("postgresql:", "postgresql+psycopg:"))
    return url


@pytest.fixture
def bank(monkeypatch):
    api = PaymentApi()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("PAYMENTS_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        served = uvicorn.Server(uvicorn.Config(api, log_config=None, lifespan="off"))
        thread = threading.Thread(target=served.run, args=([listener],))
        thread.start()
        yield api
        served.should_exit = True
        thread.join()


@pytest.fixture
def sim(url, bank, simulator, monkeypatch):
    sim = simulator(flows.app, store=url)
    bank.clock = lambda: sim.now().timestamp()
    monkeypatch.setitem(web.api.dependency_overrides, web.get_client, lambda: sim.client)
    return sim


@pytest.fixture
def emails(sim):
    sent = []
    sim.mock(steps.send_email, lambda customer, subject: sent.append(subject))
    return sent


@pytest.fixture
def http(url):
    with TestClient(web.api) as client:
        yield client


def sign_up(http, name="ada", card="visa"):
    form = {"email": f"{name}@example.com", "card": card, "plan": "basic"}
    return f"/customers/{http.post('/customers', json=form).raise_for_status().json()['id']}"


def test_customer_pays_every_month(sim, http):
    ada = sign_up(http)
    sim.advance("61d")
    assert http.get(ada).json() == {"plan": "basic", "status": "active", "paid_cents": 2700}


def test_sign_up_whose_commit_fails_starts_no_run(sim, http, url):
    query(url, "ALTER TABLE customers ADD UNIQUE (card) DEFERRABLE INITIALLY DEFERRED")
    sign_up(http, "ada")
    with pytest.raises(web.IntegrityError):
        sign_up(http, "bob")
    assert [run.id for run in sim.list()] == ["subscription-1"]


def test_dunning_ends_with_a_new_card_or_after_eleven_days(sim, http, emails):
    ada = sign_up(http, "ada", card="bad")
    bob = sign_up(http, "bob", card="bad")
    sim.advance("2d")
    assert http.put(f"{ada}/plan", json={"plan": "pro"}).status_code == 409
    http.put(f"{ada}/card", json={"card": "visa"})
    sim.advance(0)
    assert [http.get(each).json()["status"] for each in (ada, bob)] == ["active", "past_due"]
    sim.advance("9d")
    assert http.get(bob).json() == {"plan": "basic", "status": "lapsed", "paid_cents": 0}
    assert emails == ["Please update your card"] * 5 + ["Your subscription has ended"]


def test_plan_change_answers_with_its_price_or_its_refusal(sim, http):
    ada = sign_up(http)
    sim.advance("15d")
    http.put(f"{ada}/card", json={"card": "bad"})
    assert http.put(f"{ada}/plan", json={"plan": "pro"}).status_code == 402
    http.put(f"{ada}/card", json={"card": "visa"})
    for _ in range(2):
        reply = http.put(f"{ada}/plan", json={"plan": "pro"}, headers={"Idempotency-Key": "click"})
        assert reply.json() == {"charged_cents": 1500}
    sim.advance("16d")
    assert http.get(ada).json() == {"plan": "pro", "status": "active", "paid_cents": 6300}


@pytest.mark.parametrize(("allowed", "is_turned_away"), [(5, False), (2, True)])
def test_rush_keeps_to_the_rate_and_heeds_a_lower_one(sim, http, bank, allowed, is_turned_away):
    bank.per_second = allowed
    for number in range(8):
        sign_up(http, f"customer{number}")
    sim.advance("1m")
    assert ([*bank.charges.values()], bool(bank.turned_away)) == ([900] * 8, is_turned_away)


def test_erased_customer_leaves_nothing_and_is_not_charged_again(sim, http, bank, url):
    ada = sign_up(http)
    sim.advance("1d")
    http.put(f"{ada}/plan", json={"plan": "pro"})
    assert http.delete(ada).status_code == 204
    assert query(url, "SELECT id FROM torpor.records WHERE kind NOT IN ('app', 'limit')") == []
    assert query(url, "SELECT * FROM invoices") == []
    sim.advance("60d")
    assert (len(bank.charges), http.get(ada).status_code) == (2, 404)


def test_service_works_with_a_real_worker(bank, http):
    folder = Path(flows.__file__).parents[1]
    with subprocess.Popen([TORPOR, "worker", "billing.flows"], cwd=folder) as worker:
        try:
            ada = sign_up(http)
            eventually(lambda: http.get(ada).json()["status"] == "active")
            assert http.put(f"{ada}/plan", json={"plan": "pro"}).json() == {"charged_cents": 3000}
        finally:
            worker.terminate()
    assert (worker.returncode, [*bank.charges.values()]) == (0, [900, 3000])
