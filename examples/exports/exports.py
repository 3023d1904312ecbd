"""Let each tenant have two exports at a time, however many it asks for.

torpor run examples/exports/exports.py:export_all tenant=acme takes=5s
"""

import asyncio

from torpor import App, Context, Duration, Limit

app = App("exports")


def begin(tenant: str, table: str) -> None:
    print(f"Began {table} of {tenant}")


def publish(tenant: str, table: str) -> str:
    print(f"Published {table} of {tenant}")
    return f"{tenant}/{table}.csv"


# A run keeps its place while it sleeps, and gives it back however it ends.
@app.workflow(limit=Limit("exports", concurrent=2, key="tenant"))
async def export(ctx: Context, tenant: str, table: str, takes: Duration = "10m") -> str:
    await ctx.run(begin, tenant, table)
    await ctx.sleep(takes)  # The warehouse is at work.
    return await ctx.run(publish, tenant, table)


@app.workflow
async def export_all(ctx: Context, tenant: str, takes: Duration = "10m") -> list[str]:
    tables = ["orders", "customers", "invoices"]
    return await asyncio.gather(*(ctx.call(export, tenant, table, takes) for table in tables))
