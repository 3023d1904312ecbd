"""Reaching Firestore: its URLs, its credentials, and what a refusal says."""

import google.auth
import grpc
import pytest
from google.auth.credentials import AnonymousCredentials

import torpor
from tests.adapters.gcp.test_store import created
from torpor.model.errors import BadInput, StoreError, StoreUnavailable
from torpor.testing.contract import new_record
from torpor_gcp.store import open_store


@pytest.mark.parametrize(
    "code, said, remedy",
    [
        (
            "PERMISSION_DENIED",
            "Missing or insufficient permissions.",
            "--role=roles/datastore.user --condition=None",
        ),
        (
            "PERMISSION_DENIED",
            "Cloud Firestore API has not been used in project torpor-local before.",
            "gcloud services enable firestore.googleapis.com --project=torpor-local",
        ),
        ("NOT_FOUND", "The database does not exist.", "gcloud firestore databases create"),
        ("UNAUTHENTICATED", "Invalid credentials.", "gcloud auth application-default login"),
        ("UNAVAILABLE", "Getting metadata failed: invalid_grant", "application-default login"),
    ],
)
async def test_a_refusal_comes_with_the_command_that_mends_it(gcp, code, said, remedy):
    for call in gcp.firestore.METHODS:
        gcp.firestore.fail(call, code, said, times=9)
    async with torpor.connect(gcp.store_url) as client:
        with pytest.raises(StoreError, match=remedy) as caught:
            await client.get("order")
    assert not isinstance(caught.value, StoreUnavailable)


async def test_a_write_that_is_refused_for_good_is_not_taken_for_a_lost_race(gcp, store):
    gcp.firestore.fail("Commit", "FAILED_PRECONDITION", "The database is in Datastore mode.")
    with pytest.raises(StoreError, match="Datastore mode"):
        await store.create(new_record(), None)


async def test_without_credentials_the_way_to_log_in_is_named():
    async with torpor.connect("firestore://some-project") as client:
        with pytest.raises(StoreError, match="gcloud auth application-default login"):
            await client.get("order")


async def test_with_credentials_it_opens_a_pinged_channel_to_google(gcp, another, monkeypatch):
    opened = []

    def secure_channel(target, credentials, options, **_):
        opened.append((target, "grpc.keepalive_time_ms" in dict(options)))
        return grpc.insecure_channel(gcp.store_url.partition("=")[2])

    monkeypatch.setattr(google.auth, "default", lambda **_: (AnonymousCredentials(), None))
    monkeypatch.setattr(grpc, "secure_channel", secure_channel)
    await created(await another("firestore://torpor-local"))
    assert opened == [("firestore.googleapis.com", True)]


async def test_a_url_as_people_type_it_names_the_same_database(gcp, store, another, monkeypatch):
    record = await created(store)
    monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", gcp.store_url.partition("=")[2])
    for url in ("firestore://Torpor-Local/ ", "firestore://torpor-local/%28default%29"):
        assert await (await another(url)).load(record.id) == record
    assert await (await another("firestore://torpor-local/other")).load(record.id) is None


@pytest.mark.parametrize(
    "rest", ["", "/runs", "my project", "p/db/runs", "p?database=db", "p?emulator=", "p?emulator"]
)
async def test_a_url_that_names_no_database_is_refused(rest):
    with pytest.raises(BadInput, match="firestore://PROJECT"):
        await open_store(f"firestore://{rest}")
