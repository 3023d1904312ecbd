"""Events and questions in the dashboard's timeline, in Chromium."""

import re

from playwright.sync_api import expect

import torpor
from tests.adapters.dashboard.hosts import in_thread
from tests.adapters.dashboard.screen import calls
from tests.adapters.http.hosting import TOKEN
from torpor_http import asgi_app
from torpor_http.dashboard import link

app = torpor.App("talk")


@app.workflow
async def talker(ctx):
    ctx.reply(await ctx.wait_for_signal("price"), 12)
    await ctx.publish("quoted", 12)
    await ctx.wait_for_event("quoted")


def test_timeline_has_questions_answers_and_events(page, store_url):
    api = asgi_app(app, store_url, token=TOKEN, dashboard=True, grace=0)
    with in_thread(api) as url, torpor.connect_sync(store_url) as client:
        run = client.start("talk-1", talker)
        run.ask("price", "hat")
        run.result(60)
        page.goto(link(url, TOKEN) + "&run=talk-1")
        rows = ("Question price.*hat", "Answer price.*12", "Publish quoted", "event quoted.*12")
        for text in rows:
            expect(calls(page).filter(has_text=re.compile(text))).to_have_count(1)
