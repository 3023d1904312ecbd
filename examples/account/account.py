"""An account that lives for years, takes one change at a time, and answers with its balance.

torpor run examples/account/account.py --id account-1
torpor ask account-1 change 500 --key deposit-1
torpor ask account-1 change -- -800
"""

from torpor import App, Context

app = App("account")


@app.workflow
async def account(ctx: Context, balance: int = 0, changes_in_a_journal: int = 100) -> None:
    for _ in range(changes_in_a_journal):
        change = await ctx.wait_for_signal("change", int)
        if balance + change.payload < 0:
            ctx.reply(change, ValueError(f"The balance is only {balance}."))
        else:
            balance += change.payload
            ctx.reply(change, balance)
    await ctx.restart(balance, changes_in_a_journal)
