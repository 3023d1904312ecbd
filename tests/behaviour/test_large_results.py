"""Steps' results past 2 MiB, with `TORPOR_BLOBS`."""

import hashlib

import pytest

from tests.behaviour.support import events, stall

LARGE = 3 * 1024 * 1024


@pytest.fixture(autouse=True)
def files(monkeypatch, tmp_path):
    """Gives the files of all blobs."""
    monkeypatch.setenv("TORPOR_BLOBS", f"file://{tmp_path}/blobs")
    return lambda: sorted(tmp_path.glob("blobs/*/*"))


async def download(seed):
    return hashlib.shake_128(bytes([seed])).digest(LARGE)


def digest(data):
    return hashlib.sha256(data).hexdigest()


async def keep(ctx):
    data = await ctx.run(download, 1)
    await ctx.wait_for_signal("go")
    await ctx.sleep(1)
    return digest(data)


EXPECTED = digest(hashlib.shake_128(b"\1").digest(LARGE))


def test_it_is_replayed_shown_by_its_size_and_deleted_with_its_run(begin, files):
    _, run = begin(keep)
    run.send_signal("go")
    assert run.result() == EXPECTED
    assert events(run, "returned")[0].value == "<large value: 3.0 MiB, 3,145,728 bytes>"
    assert files()
    run.delete()
    assert files() == []


def test_it_is_removed_when_retain_ends(app, begin, files):
    app.retain = 3600
    sim, run = begin(keep)
    run.send_signal("go")
    sim.advance("59m")
    assert files()
    sim.advance("2m")
    assert files() == []


def test_a_restart_removes_those_of_the_old_journal(begin, files):
    async def rounds(ctx, number):
        await ctx.run(download, number)
        await ctx.wait_for_signal("go")
        await ctx.restart(number + 1)

    sim, run = begin(rounds, 1)
    [first] = files()
    run.send_signal("go")
    sim.advance(0)
    [second] = files()
    assert second != first


def test_a_fork_has_copies_of_its_own(begin, files):
    sim, run = begin(keep)
    fork = run.fork(2)
    run.delete(force=True)
    sim.advance("1h")
    assert len(files()) == 1
    fork.send_signal("go")
    assert fork.result() == EXPECTED
    assert len(events(fork, "attempted")) <= 1
    fork.delete()
    assert files() == []


def test_a_missing_blob_stalls_its_run_until_it_is_back(app, begin, files):
    sim, run = begin(keep)
    [file] = files()
    content = file.read_bytes()
    file.unlink()
    sim.deploy(app)
    run.send_signal("go")
    assert f"{file} is missing" in stall(run)
    file.write_bytes(content)
    run.retry()
    assert run.result() == EXPECTED
    assert len(events(run, "attempted")) == 1
