"""Erase a customer: every run that was for them, with all that those runs started.

torpor start examples/erasure/erasure.py:subscribe email=ada@example.com --tag customer:42
torpor delete --tag customer:42 --force --descendants
"""

import contextlib

from torpor import App, Context, RunNotFound, SyncClient

app = App("erasure")


def send(email: str, subject: str) -> None:
    print(f"To {email}: {subject}")


@app.workflow
async def newsletter(ctx: Context, email: str) -> None:
    await ctx.sleep("7d")
    await ctx.run(send, email, "This week's news")
    await ctx.spawn(newsletter, email)  # It inherits the customer's tag.


@app.workflow
async def subscribe(ctx: Context, email: str) -> None:
    await ctx.run(send, email, "Welcome!")
    await ctx.spawn(newsletter, email)


def erase(client: SyncClient, customer: int) -> None:
    for run in client.list(tag=f"customer:{customer}"):
        with contextlib.suppress(RunNotFound):  # It went with the run that started it.
            run.delete(force=True, descendants=True)
