"""Ship an order once it is paid. The payment's webhook may come before the order's run exists.

torpor publish paid:42 '{"cents": 1999}' --app webhook
torpor run examples/webhook/webhook.py order=42
"""

from dataclasses import dataclass

from torpor import App, Context

app = App("webhook")


@dataclass
class Payment:
    cents: int


def ship(order: int, cents: int) -> None:
    print(f"Shipped order {order}, for which {cents} cents were paid")


@app.workflow
async def fulfil(ctx: Context, order: int) -> str:
    paid = await ctx.wait_for_event(f"paid:{order}", Payment, timeout="3d")
    if paid is None:
        return "unpaid"
    await ctx.run(ship, order, paid.payload.cents)
    return "shipped"
