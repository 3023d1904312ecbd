"""Tags, filters, counts, deletes and schedules, over HTTP."""

import pytest

import torpor
from tests.adapters.http import office
from tests.adapters.http.hosting import TOKEN, hosted
from torpor_http import asgi_app


async def test_plain_json(http):
    body = {"workflow": "collect", "id": "100%_a", "tags": ["customer:42"]}
    assert (await http.post("/runs", json=body)).json()["tags"] == ["customer:42"]
    await http.post("/runs", json={"workflow": "collect", "id": "1000a"})
    refused = await http.post("/runs", json=body | {"tags": list("abcdefghi")})
    assert "up to 8 tags" in refused.json()["detail"]
    for query in {"tag": "customer:42"}, {"search": "%_A"}:
        runs = (await http.get("/runs", params=query)).json()["runs"]
        assert [run["id"] for run in runs] == ["100%_a"]
        assert (await http.get("/count", params=query)).json() == {"number": 1, "cursor": None}
    assert (await http.get("/count?search=1000")).json()["number"] == 1
    assert "two values for 'tag'" in (await http.get("/runs?tag=a&tag=b")).json()["detail"]
    assert (await http.delete("/runs/1000a?descendants=true")).status_code == 409
    assert (await http.delete("/runs/1000a?descendants=true&force=true")).status_code == 204

    schedule = {"cron": "@daily", "start": {"workflow": "postcode", "args": {"zip": "01"}}}
    assert (await http.post("/schedules/d", json=schedule)).status_code == 200
    [listed] = (await http.get("/schedules")).json()["schedules"]
    assert (listed["name"], listed["cron"], listed["workflow"]) == ("d", "0 0 * * *", "postcode")
    assert (await http.delete("/schedules/d")).json() == {"unschedule": True}


async def test_client_of_a_function(store_url):
    api = asgi_app(office.app, store_url, token=TOKEN)
    async with hosted(api) as url, torpor.connect(url, token=TOKEN) as client:
        await client.options(tags=["a & b=c"]).start("x+y", office.collect)
        assert (await client.handle("x+y").info()).tags == ["a & b=c"]
        assert [run.id for run in await client.list(tag="a & b=c", search="+Y")] == ["x+y"]
        assert (await client.count(tag="a & b=c"), await client.count(parent="x+y")) == (1, 0)
        await client.handle("x+y").delete(force=True, descendants=True)
        assert await client.count() == 0

        await client.schedule("é ?", "0 0 1 1 *", office.echo, (1, 2), tz="Asia/Tokyo")
        [listed] = await client.schedules()
        assert (listed.name, listed.next_at.hour) == ("é ?", 15)
        with pytest.raises(torpor.BadInput, match="zip"):
            await client.schedule("other", "@daily", "postcode")
        assert await client.unschedule("é ?")


async def test_empty_filter_of_a_client_is_refused_as_by_a_store(store_url):
    api = asgi_app(office.app, store_url, token=TOKEN, worker=False)
    async with hosted(api) as url, torpor.connect(url, token=TOKEN) as client:
        await client.start("a", office.collect)
        for name in "tag", "parent", "workflow", "status":
            with pytest.raises(torpor.BadInput):
                await client.list(**{name: ""})
        assert await client.count(search="") == 1
