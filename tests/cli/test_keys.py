"""`torpor keygen` and `torpor rekey`, and the other commands on an encrypted store."""

import base64
from pathlib import Path

FLOW = """
@app.workflow
async def greet(ctx, name: str):
    signal = await ctx.wait_for_signal("go", timeout=0.01)
    return await ctx.run(str.upper, name)
"""


def test_a_key_is_made_used_and_retired(torpor, flow, monkeypatch):
    old = torpor("keygen").out.strip()
    new = torpor("keygen").out.strip()
    assert len(base64.urlsafe_b64decode(old)) == 32
    assert old != new
    monkeypatch.setenv("TORPOR_KEYS", old)
    assert torpor("run", flow(FLOW), "name=marker", "--id", "a").result == "MARKER"
    assert torpor("backup", "copy.db").status == 0
    for file in Path("copy.db"), *Path(".torpor").glob("runs.db*"):
        assert b"marker" not in file.read_bytes().lower()

    monkeypatch.setenv("TORPOR_KEYS", new)
    assert "TORPOR_KEYS does not have" in torpor("show", "a").refusal
    failed = torpor("rekey")
    assert (failed.status, "Keep the older keys" in failed.err) == (1, True)

    monkeypatch.setenv("TORPOR_KEYS", f"{new},{old}")
    assert torpor("rekey", "--json").json["rewritten"] == 2
    assert "needs no other key" in torpor("rekey").err
    monkeypatch.setenv("TORPOR_KEYS", new)
    assert torpor("result", "a").result == "MARKER"

    monkeypatch.delenv("TORPOR_KEYS")
    assert "greet" in torpor("list").out
    assert "TORPOR_KEYS is not set" in torpor("rekey").refusal
    assert "TORPOR_KEYS" in torpor("run", "flow.py", "name=marker").refusal


def test_rekey_refuses_what_is_not_a_store(torpor):
    assert "no database" in torpor("rekey", "--store", "sqlite:///typo.db").refusal
    assert "needs a store" in torpor("rekey", "--store", "http://127.0.0.1:9").refusal
