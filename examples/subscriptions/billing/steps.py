"""All that touches the world. Runs carry a customer's id, so no card or address is in a journal."""

import contextlib
import logging
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx
from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker

from torpor import Fatal, Limit, Retry, current_step, step

from .models import Customer, Invoice, Plan, Status, open_database

log = logging.getLogger(__name__)

payment_api = Limit("payment-api", rate="5/s")


class Declined(Fatal):
    """The bank refused the card, so trying again at once would not help."""


@dataclass
class Resources:
    sessions: async_sessionmaker[AsyncSession]
    payments: httpx.AsyncClient


@contextlib.asynccontextmanager
async def open_resources() -> AsyncIterator[Resources]:
    database = open_database()
    async with httpx.AsyncClient(base_url=os.environ["PAYMENTS_URL"]) as payments:
        yield Resources(async_sessionmaker(database), payments)
    await database.dispose()


def resources() -> Resources:
    state: Resources = current_step().state
    return state


@step(limit=payment_api, retry=Retry(attempts=10), timeout="30s")
async def charge(customer: int, cents: int) -> None:
    """Safe to repeat: the key gives the same charge, and so the same invoice."""
    async with resources().sessions() as session:
        card = (await session.get_one(Customer, customer)).card
    reply = await resources().payments.post(
        "/charges",
        json={"card": card, "cents": cents},
        headers={"Idempotency-Key": current_step().key},
    )
    if reply.status_code == httpx.codes.PAYMENT_REQUIRED:
        raise Declined("The card was declined.")
    reply.raise_for_status()  # Torpor honours the Retry-After of a 429.
    async with resources().sessions.begin() as session:
        await session.merge(Invoice(charge=reply.json()["id"], customer=customer, cents=cents))


async def save(customer: int, **values: Plan | Status) -> None:
    async with resources().sessions.begin() as session:
        await session.execute(update(Customer).where(Customer.id == customer).values(values))


async def send_email(customer: int, subject: str) -> None:
    """This example has no mail server, so it logs."""
    log.warning("To customer %d: %s", customer, subject)
