"""A verb that is only declared and implemented works over HTTP, in OpenAPI and in a tab."""

import importlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pytest

import torpor
from tests.adapters.http.hosting import hosted
from torpor.model.backend import VERBS
from torpor.model.start import Start
from torpor.model.values import decode, encode
from torpor.model.verbs import verb, verbs_of
from torpor.model.views import Encoded
from torpor_browser import calls as tab_calls
from torpor_http import api, openapi, operations

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@dataclass(frozen=True)
class Note:
    at: datetime
    value: Encoded


class Later:
    """Both the declaration and the rule of some verbs that Torpor does not have."""

    def __init__(self):
        self.got = []

    @verb("POST /runs/{id}/notes/{name:path}", key="key", raises=(torpor.RunFinished,))
    async def add_note(
        self, id: str, name: str, value: Encoded, *, copies: int = 1, key: str | None = None
    ) -> list[Note]:
        """Add a note."""
        if id == "done":
            raise torpor.RunFinished("It has ended.")
        self.got.append((id, name, decode(value), key))
        return [Note(NOON, value)] * copies

    @verb("GET /notes")
    async def count_notes(self, *, app: str | None = None, old: bool = False) -> int:
        """Count the notes."""
        self.got.append((app, old))
        return 7

    @verb("POST /plans")
    async def plan(self, cron: str, request: Start) -> None:
        """Plan a start."""
        self.got.append((cron, request))


@pytest.fixture
def later(monkeypatch):
    with monkeypatch.context() as patch:
        for name, declared in verbs_of(Later).items():
            patch.setitem(VERBS, name, declared)
        importlib.reload(tab_calls)
        yield Later()
    importlib.reload(tab_calls)


@pytest.fixture
def routes(later):
    return [operations.operation_for(declared) for declared in verbs_of(Later).values()]


@pytest.fixture
async def url(later, routes, monkeypatch):
    async def backend(scope):
        return later

    async def anyone(scope):
        return True

    monkeypatch.setattr(api, "OPERATIONS", routes)
    served = api.build_api(backend=backend, wake=None, sweep=None, authenticators=[anyone])
    async with hosted(served, lifespan="off") as url:
        yield url


async def test_http_backend_has_the_verb_and_keeps_its_types_and_errors(later, url):
    price = encode(Decimal("1.50"))
    request = Start("id", "flow", [price], {"when": encode(NOON)}, {}, "shop")
    async with torpor.connect(url) as client:
        notes = await client.backend.add_note("a b", "x/..", price, copies=2, key="é")
        assert notes == [Note(NOON, price)] * 2
        assert await client.backend.count_notes(old=True) == 7
        assert await client.backend.plan("@daily", request) is None
        with pytest.raises(torpor.RunFinished, match="It has ended"):
            await client.backend.add_note("done", "x", None)
    assert later.got == [("a b", "x/..", Decimal("1.50"), "é"), (None, True), ("@daily", request)]


async def test_route_takes_and_gives_plain_json_and_names_what_does_not_fit(url):
    lookalike = encode(Decimal(1))
    async with httpx.AsyncClient(base_url=url) as http:
        reply = await http.post("/runs/a/notes/x", json={"value": lookalike})
        assert reply.json() == {"add_note": [{"at": NOON.isoformat(), "value": lookalike}]}
        assert (await http.get("/notes?old=true")).json() == {"count_notes": 7}
        for body, cause in [
            ({}, "value: Field required"),
            ({"value": 1, "copies": "many"}, "copies: "),
            ({"value": 1, "copy": 2}, "copy: Unexpected field. Its fields are: value, copies."),
            ([1], "must be a JSON object"),
        ]:
            reply = await http.post("/runs/a/notes/x", json=body)
            assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


def test_openapi_describes_the_verb(routes):
    document = openapi.document(routes)
    described = document["paths"]["/runs/{id}/notes/{name}"]["post"]
    assert (described["summary"], described["requestBody"]["required"]) == ("Add a note", True)
    assert [each["name"] for each in described["parameters"]] == ["id", "name", "Idempotency-Key"]
    assert {"200", "409"} <= described["responses"].keys()
    options = document["components"]["schemas"]["AddNoteOptions"]
    assert (options["required"], options["properties"]["copies"]["default"]) == (["value"], 1)


async def test_tab_has_the_verb_within_its_own_app(later):
    async def call(name, *args):
        assert name in tab_calls.NAMES
        reply = await tab_calls.answer(torpor.Client(later), "shop", name, json.dumps(args))
        return json.loads(reply)

    note = {"at": NOON.isoformat(), "value": [1]}
    assert await call("addNote", "a", "x", [1], {"copies": 2}) == {"value": [note, note]}
    assert await call("countNotes", None) == {"value": 7}
    assert later.got[-1] == ("shop", False)
    assert (await call("addNote", "a", "x", 1, 2))["error"]["name"] == "BadInput"
