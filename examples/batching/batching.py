"""Send notes in one digest: when there are enough of them, or the first has waited long enough.

torpor signal ada note '"a comment"' --start examples/batching/batching.py within=5s
torpor signal ada note '"a like"' --start examples/batching/batching.py within=5s
torpor run examples/batching/batching.py within=5s --id ada
"""

from datetime import timedelta

from torpor import App, Context

app = App("batching")


def send_digest(user: str, notes: list[str]) -> None:
    print(f"To {user}: {', '.join(notes)}")


@app.workflow
async def digest(ctx: Context, size: int = 100, within: timedelta = timedelta(hours=1)) -> None:
    first = await ctx.wait_for_signal("note", str)
    notes = [first.payload]
    while len(notes) < size:
        left = max(first.sent_at + within - ctx.now(), timedelta(0))
        note = await ctx.wait_for_signal("note", str, timeout=left)
        if note is None:
            break
        notes.append(note.payload)
    # Notes that are still unread start the run afresh, for the next digest.
    await ctx.run(send_digest, ctx.run_id, notes)
