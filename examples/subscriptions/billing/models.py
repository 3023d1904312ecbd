"""The service's own tables. Torpor keeps its runs in the same database, in the schema `torpor`."""

import os
from enum import StrEnum

from sqlalchemy import ForeignKey
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Plan(StrEnum):
    BASIC = "basic"
    PRO = "pro"


class Status(StrEnum):
    NEW = "new"
    ACTIVE = "active"
    PAST_DUE = "past_due"
    LAPSED = "lapsed"


MONTHLY_CENTS = {Plan.BASIC: 900, Plan.PRO: 3900}


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(unique=True)
    card: Mapped[str]
    """The payment API's token for it."""
    plan: Mapped[Plan]
    status: Mapped[Status] = mapped_column(default=Status.NEW)


class Invoice(Base):
    __tablename__ = "invoices"

    charge: Mapped[str] = mapped_column(primary_key=True)
    customer: Mapped[int] = mapped_column(ForeignKey(Customer.id, ondelete="CASCADE"))
    cents: Mapped[int]


def open_database() -> AsyncEngine:
    return create_async_engine(os.environ["TORPOR_STORE"])
