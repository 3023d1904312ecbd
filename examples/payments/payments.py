"""Charge many customers through an API that allows each account five requests a second.

torpor run examples/payments/payments.py account=acme customers=12
"""

import asyncio

from torpor import App, Context, Limit, RetryAfter, current_step, step

app = App("payments")

# It holds across all runs and processes, so two billing runs of one account share the five.
provider = Limit("provider", rate="5/s", key="account")


@step(limit=provider)
def charge(account: str, customer: int, cents: int) -> int:
    if customer == 3 and current_step().attempt == 1:
        # The provider has answered 429. An error of httpx or requests would need no such line.
        raise RetryAfter("2s")
    print(f"Charged customer {customer} of {account} {cents} cents [{current_step().key}]")
    return cents


@app.workflow
async def bill(ctx: Context, account: str, customers: int) -> int:
    charges = [ctx.run(charge, account, customer, 999) for customer in range(1, customers + 1)]
    return sum(await asyncio.gather(*charges))
