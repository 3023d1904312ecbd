"""The HTTP API. It has no authentication, so keep it on loopback."""

import contextlib
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker

import torpor

from .flows import subscription
from .models import Base, Customer, Invoice, Plan, Status, open_database
from .steps import Declined


@contextlib.asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, Any]]:
    database = open_database()
    async with database.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with torpor.connect() as client:
        yield {"client": client, "sessions": async_sessionmaker(database, expire_on_commit=False)}
    await database.dispose()


api = FastAPI(lifespan=lifespan)


def get_client(request: Request) -> torpor.Client:
    client: torpor.Client = request.state.client
    return client


async def get_session(request: Request) -> AsyncIterator[AsyncSession]:
    async with request.state.sessions() as session:
        yield session


Client = Annotated[torpor.Client, Depends(get_client)]
Session = Annotated[AsyncSession, Depends(get_session)]


async def get_customer(id: int, session: Session) -> Customer:
    customer = await session.get(Customer, id)
    if customer is None:
        raise HTTPException(404, "There is no such customer.")
    return customer


KnownCustomer = Annotated[Customer, Depends(get_customer)]


def run_id(customer: Customer) -> str:
    return f"subscription-{customer.id}"


class SignUp(BaseModel):
    email: str
    card: str
    plan: Plan


@api.post("/customers", status_code=201)
async def sign_up(form: SignUp, session: Session, client: Client) -> dict[str, int]:
    """One commit makes the row and the run, so neither can exist without the other."""
    customer = Customer(**form.model_dump())
    session.add(customer)
    try:
        await session.flush()
    except IntegrityError:
        raise HTTPException(409, "That address has signed up already.") from None
    in_transaction = client.options(connection=session)
    await in_transaction.start(run_id(customer), subscription, customer.id, form.plan)
    await session.commit()
    return {"id": customer.id}


@api.get("/customers/{id}")
async def show(customer: KnownCustomer, session: Session) -> dict[str, Any]:
    invoices = await session.scalars(select(Invoice.cents).where(Invoice.customer == customer.id))
    return {"plan": customer.plan, "status": customer.status, "paid_cents": sum(invoices)}


@api.put("/customers/{id}/card", status_code=204)
async def change_card(
    customer: KnownCustomer,
    card: Annotated[str, Body(embed=True)],
    session: Session,
    client: Client,
) -> None:
    customer.card = card
    await session.commit()
    if customer.status is Status.PAST_DUE:
        await client.handle(run_id(customer)).send_signal("new_card")


@api.put("/customers/{id}/plan")
async def change_plan(
    customer: KnownCustomer,
    plan: Annotated[Plan, Body(embed=True)],
    session: Session,
    client: Client,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> dict[str, int]:
    if customer.status is not Status.ACTIVE:
        raise HTTPException(409, f"The subscription is {customer.status}.")
    await session.close()  # The answer may take a while, and needs no connection of the pool.
    try:
        cents = await client.handle(run_id(customer)).ask("change_plan", plan, key=idempotency_key)
    except Declined as declined:
        raise HTTPException(402, str(declined)) from None
    except TimeoutError:
        raise HTTPException(504, "The change may still be made. Ask again.") from None
    return {"charged_cents": cents}


@api.delete("/customers/{id}", status_code=204)
async def erase(customer: KnownCustomer, session: Session, client: Client) -> None:
    """The run goes first, so a request that fails halfway can be made again."""
    with contextlib.suppress(torpor.RunNotFound):
        await client.handle(run_id(customer)).delete(force=True, descendants=True)
    await session.delete(customer)
    await session.commit()
