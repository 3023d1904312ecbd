"""Index a document once its edits have stopped for a while, however many there were.

torpor signal doc-1 edit '"draft"' --start examples/debounce/debounce.py quiet=5s
torpor signal doc-1 edit '"final"' --start examples/debounce/debounce.py quiet=5s
torpor run examples/debounce/debounce.py quiet=5s --id doc-1
"""

from torpor import App, Context, Duration

app = App("debounce")


def index(document: str, text: str) -> None:
    print(f"Indexed {document}: {text}")


@app.workflow
async def reindex(ctx: Context, quiet: Duration = "1m") -> None:
    last = await ctx.wait_for_signal("edit", str)
    while edit := await ctx.wait_for_signal("edit", str, timeout=quiet):
        last = edit
    # An edit that comes during this step is unread at the end, so the run starts afresh for it.
    await ctx.run(index, ctx.run_id, last.payload)
