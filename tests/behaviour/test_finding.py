"""`client.list` and `client.count`, by tag, parent and search."""

import pytest

from torpor import BadInput
from torpor.control.inspection import finding


@pytest.fixture
def sim(app, simulate):
    @app.workflow
    async def leaf(ctx, waits: bool = False):
        if waits:
            await ctx.wait_for_signal("go")

    @app.workflow
    async def branch(ctx, name: str):
        await ctx.options(id=f"{name}-called").call(leaf)
        await ctx.options(id=f"{name}-spawned").spawn(leaf, True)

    return simulate(app)


def found(sim, **filters):
    ids = [run.id for run in sim.list(**filters)]
    assert sim.count(**filters) == len(ids)
    return ids


def test_tag_and_parent_find_runs_and_combine_with_the_other_filters(sim):
    for name in "ab":
        sim.options(tags=[f"customer:{name}", "all"]).start(name, "branch", name).result()
    sim.start("plain", "leaf")
    assert sorted(found(sim, tag="customer:a")) == ["a", "a-called", "a-spawned"]
    assert found(sim, parent="a") == ["a-spawned", "a-called"]
    assert found(sim, parent="a", status="waiting") == ["a-spawned"]
    assert found(sim, tag="all", workflow="branch") == ["b", "a"]
    assert found(sim, tag="all", parent="b", search="CALL") == ["b-called"]
    assert found(sim, tag="customer:a", parent="b") == []
    assert found(sim, tag="customer") == found(sim, tag="a") == found(sim, parent="plain") == []
    assert len(found(sim)) == 7


def test_search_is_any_part_of_an_id_in_either_ascii_case_and_no_sign_is_special(sim):
    for id in "Order-1", "100%", "a_b", "axb", "it's", 'say "hi"', "back\\slash", "É":
        sim.start(id, "leaf")
    for text, ids in {
        "oRDER": ["Order-1"],
        "1": ["100%", "Order-1"],
        "%": ["100%"],
        "_": ["a_b"],
        "'": ["it's"],
        '"': ['say "hi"'],
        "\\": ["back\\slash"],
        "É": ["É"],
        "é": [],
        "shop": [],
    }.items():
        assert found(sim, search=text) == ids
    assert len(found(sim, search="")) == 8


def test_search_goes_through_many_pages_and_keeps_to_a_limit(sim, monkeypatch):
    monkeypatch.setattr(finding, "_READ_AT_ONCE", 4)
    ids = [f"{kind}-{number}" for number in range(5) for kind in ("hit", "hit2", "miss")]
    for id in ids:
        sim.start(id, "leaf")
    hits = [id for id in reversed(ids) if "hit" in id]
    assert found(sim, search="hit") == hits

    async def one_at_a_time():
        seen, cursor = [], None
        while cursor or not seen:
            page = await sim._inner.backend.runs(search="hit", cursor=cursor, limit=1)
            assert len(page.runs) <= 1
            seen += [run.id for run in page.runs]
            cursor = page.cursor
        return seen

    assert sim._portal.wait(one_at_a_time()) == hits


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"tag": ""}, "A tag must have 1 to 256"),
        ({"tag": ["a"]}, "A tag must be text"),
        ({"parent": "a/b"}, "A parent's id cannot hold"),
        ({"search": "a\0"}, "control characters"),
        ({"search": 42}, "must be text"),
    ],
)
def test_filter_that_no_run_could_match_is_refused(sim, filters, cause):
    for call in sim.list, sim.count:
        with pytest.raises(BadInput, match=cause):
            call(**filters)
