"""The soak's steps, and the classes that they store. Each attempt writes to the ledger."""

import asyncio
import contextlib
import random
import time
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from urllib.error import HTTPError

import torpor
from tests.proof.effects import have_effect
from torpor import Retry, current_step

RETAIN = 60
LARGE = 3 * 1024 * 1024
WORDS = ["It", " is", " 42."]
PATIENT = Retry(attempts=None, delay=0.1, factor=1.5, max_delay=1)

longest_moment = ContextVar("longest_moment")


@dataclass
class Invoice:
    total: Decimal


class Money:
    """It is storable only because it is registered."""

    def __init__(self, cents):
        self.cents = cents


torpor.register_type(Money, encode=lambda money: money.cents, decode=Money)


class Declined(Exception):
    pass


@contextlib.asynccontextmanager
async def lifespan():
    yield random.Random()


async def set_the_pace(step, call_next):
    longest_moment.set(0.4)
    return await call_next()


def new_app(name, **options):
    """The steps need this lifespan and this middleware."""
    app = torpor.App(name, retain=RETAIN, lifespan=lifespan, **options)
    app.middleware(set_the_pace)
    return app


def run_step(ctx, name, step, *args, **options):
    options = {"retry": PATIENT} | options
    return ctx.options(name=name, **options).run(step, name, *args)


def a_moment():
    """Long enough that kills and freezes find steps at work."""
    return current_step().state.uniform(0, longest_moment.get())


async def act(name):
    token = have_effect(name)
    await asyncio.sleep(a_moment())
    return token


def act_in_thread(name):
    token = have_effect(name)
    current_step().heartbeat(token)
    time.sleep(a_moment())
    return token


async def fail_at_first(name):
    token = await act(name)
    if current_step().attempt == 1:
        raise torpor.RetryAfter(0.1)
    return token


async def fail_without(name, path):
    token = await act(name)
    if not Path(path).exists():
        raise torpor.Fatal("Not mended yet.")
    return token


async def speak(name):
    for word in WORDS:
        current_step().emit(word)
    return await act(name)


async def hang(name):
    have_effect(name)
    await asyncio.Event().wait()


async def make_large(name):
    await act(name)
    return b"x" * LARGE


async def pay(name, cents):
    return await act(name)


async def decline(name):
    await act(name)
    raise Declined(name)


async def be_too_early(name):
    token = await act(name)
    if current_step().attempt == 1:
        raise HTTPError("", 429, "Too Many Requests", {"Retry-After": "1"}, None)
    return token


async def make_unstorable(name):
    await act(name)
    return object()


@torpor.step(heartbeat=0.3)
def go_silent_at_first(name):
    """It succeeds only with the progress of an attempt that was given up."""
    step = current_step()
    token = have_effect(name)
    if step.progress is None:
        step.heartbeat("half")
        while not step.cancelled:
            time.sleep(0.05)
    return token
