"""Blobs in S3, against moto, and in Cloud Storage, against a stand-in."""

import hashlib
import secrets
from collections.abc import Callable
from typing import NamedTuple

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.support.buckets import CloudStorage
from torpor import App, RunStalled, StoreError, StoreUnavailable
from torpor.model.buckets import open_bucket
from torpor.model.keys import generate_key
from torpor.testing import Simulator

app = App("shop")
CONTENT = b"MARKER " * 2_000_000


@app.workflow
async def flow(ctx):
    data = await ctx.run(lambda: CONTENT)
    await ctx.sleep("1h")
    return hashlib.sha256(data).hexdigest()


class Place(NamedTuple):
    url: str
    objects: Callable[[], dict[str, bytes]]
    remove: Callable[[str], object]


@pytest.fixture
def s3(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    bucket = boto3.Session().resource("s3").create_bucket(Bucket=f"b{secrets.token_hex(6)}")
    yield Place(
        f"s3://{bucket.name}",
        lambda: {each.key: each.get()["Body"].read() for each in bucket.objects.all()},
        lambda name: bucket.Object(name).delete(),
    )
    server.stop()


@pytest.fixture
def cloud_storage(monkeypatch, no_google_credentials):
    with CloudStorage(f"b{secrets.token_hex(6)}") as storage:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.url)
        yield storage


@pytest.fixture
def gs(cloud_storage):
    objects = cloud_storage.objects
    return Place(f"gs://{cloud_storage.bucket}", objects.copy, objects.pop)


@pytest.fixture(params=["s3", "gs"])
def place(request):
    return request.getfixturevalue(request.param)


def test_a_blob_is_encrypted_copied_missed_and_removed(place, monkeypatch):
    monkeypatch.setenv("TORPOR_BLOBS", f" {place.url}/shop/blobs/\n")
    monkeypatch.setenv("TORPOR_KEYS", generate_key())
    with Simulator(app) as sim:
        run = sim.start("run", flow)
        sim.advance(0)
        objects = place.objects()
        assert [name.startswith("shop/blobs/") for name in objects] == [True] * 3
        assert not any(b"MARKER" in content for content in objects.values())
        fork = run.fork(2)
        lost = max(objects)
        place.remove(lost)
        with pytest.raises(RunStalled, match=f"{place.url}/{lost} is missing"):
            run.result()
        run.delete(force=True)
        assert fork.result() == hashlib.sha256(CONTENT).hexdigest()
        fork.delete()
        assert place.objects() == {}


async def test_a_bucket_that_does_not_exist_is_named(place):
    with pytest.raises(StoreError, match=f"{place.url[5:]}-typo") as caught:
        await open_bucket(f"{place.url}-typo").put("folder/file", b"x")
    assert type(caught.value) is StoreError


async def test_googles_refusals_are_told_from_its_passing_faults(cloud_storage):
    bucket = open_bucket(f"gs://{cloud_storage.bucket}")
    cloud_storage.failures += [403, 503]
    with pytest.raises(StoreUnavailable):
        await bucket.put("folder/file", b"x")
    with pytest.raises(StoreError, match="roles/storage.objectUser"):
        await bucket.put("folder/file", b"x")


@pytest.mark.parametrize("status", [408, 429, 500, 502, 504])
async def test_each_status_that_google_says_to_retry_is_a_passing_fault(cloud_storage, status):
    bucket = open_bucket(f"gs://{cloud_storage.bucket}")
    await bucket.put("folder/file", b"x")
    cloud_storage.failures += [status] * 2
    with pytest.raises(StoreUnavailable):
        await bucket.put("folder/file", b"x")
    with pytest.raises(StoreUnavailable):
        await bucket.get("folder/file")


async def test_a_download_that_is_cut_short_is_a_passing_fault(cloud_storage):
    bucket = open_bucket(f"gs://{cloud_storage.bucket}")
    await bucket.put("folder/file", b"content")
    cloud_storage.bytes_lost = 3
    with pytest.raises(StoreUnavailable):
        await bucket.get("folder/file")
