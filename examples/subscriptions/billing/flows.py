"""One run for each customer, which charges every month for as long as they pay."""

from datetime import datetime, timedelta

from torpor import App, Context

from .models import MONTHLY_CENTS, Plan, Status
from .steps import Declined, charge, open_resources, save, send_email

app = App("billing", lifespan=open_resources)

MONTH = timedelta(days=30)
DUNNING_WAITS = ("1d", "3d", "7d")


@app.workflow
async def subscription(ctx: Context, customer: int, plan: Plan) -> None:
    if not await collect(ctx, customer, MONTHLY_CENTS[plan]):
        await ctx.run(save, customer, status=Status.LAPSED)
        await ctx.run(send_email, customer, "Your subscription has ended")
        return
    await ctx.run(save, customer, status=Status.ACTIVE)
    plan = await take_plan_changes(ctx, customer, plan, until=ctx.now() + MONTH)
    await ctx.restart(customer, plan)  # So the journal never holds more than a month.


async def collect(ctx: Context, customer: int, cents: int) -> bool:
    """Dunning: try a declined card again after each wait, or as soon as there is a new one."""
    for wait in (*DUNNING_WAITS, None):
        try:
            await ctx.run(charge, customer, cents)
            return True
        except Declined:
            if wait is not None:
                await ctx.run(save, customer, status=Status.PAST_DUE)
                await ctx.run(send_email, customer, "Please update your card")
                await ctx.wait_for_signal("new_card", timeout=wait)
    return False


async def take_plan_changes(ctx: Context, customer: int, plan: Plan, until: datetime) -> Plan:
    """Answer each with what it cost. An upgrade costs the difference for the rest of the month."""
    paid_for = MONTHLY_CENTS[plan]
    while ctx.now() < until:
        change = await ctx.wait_for_signal("change_plan", Plan, timeout=until - ctx.now())
        if change is None:
            break
        price = MONTHLY_CENTS[change.payload]
        cents = max(round((price - paid_for) * ((until - ctx.now()) / MONTH)), 0)
        try:
            if cents:
                await ctx.run(charge, customer, cents)
        except Declined as declined:
            ctx.reply(change, declined)
            continue
        plan = change.payload
        paid_for = max(paid_for, price)
        await ctx.run(save, customer, plan=plan)
        ctx.reply(change, cents)
    return plan
