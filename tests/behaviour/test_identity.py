"""No call gets another's result, and no run stalls over a change that means nothing."""

import asyncio
import functools
from collections import Counter
from dataclasses import dataclass

import pytest

import torpor
from tests.behaviour.support import app_of, change, echo, stall
from torpor import Retry

NAMES = ["ann", "bob", "cy", "di"]
paid = []


@pytest.fixture(autouse=True)
def nobody_is_paid_yet():
    paid.clear()


async def pay(who, amount=1):
    paid.append(who)
    return who


class Account:
    """It cannot be stored. Its steps change it, and its key may be rotated."""

    def __init__(self, who, key="first"):
        self.who = who
        self.key = key
        self.uses = 0

    async def pay(self):
        self.uses += 1
        return await pay(self.who)


@dataclass
class Session:
    account: Account
    key: str = "first"
    requests: int = 0


async def pay_order(order):
    return await pay(order["who"])


async def pay_account(account):
    return await account.pay()


async def pay_session(session):
    session.requests += 1
    return await session.account.pay()


def payer(who):
    return lambda: pay(who)


def by_closure(ctx, who):
    return ctx.run(lambda: pay(who))


def by_default(ctx, who):
    return ctx.run(lambda who=who: pay(who))


def by_inner_function(ctx, who):
    def inner():
        return pay(who)

    return ctx.run(lambda: inner())


def by_mutable_closure(ctx, who):
    order = {"who": who}
    return ctx.run(lambda: pay_order(order))


SHAPES = {
    "closure": by_closure,
    "default": by_default,
    "inner function": by_inner_function,
    "mutable closure": by_mutable_closure,
    "factory": lambda ctx, who: ctx.run(payer(who)),
    "partial": lambda ctx, who: ctx.run(functools.partial(pay, who)),
    "method": lambda ctx, who: ctx.run(Account(who).pay),
    "opaque argument": lambda ctx, who: ctx.run(pay_account, Account(who)),
    "opaque member": lambda ctx, who: ctx.run(pay_order, {"who": who, "items": Counter(hat=1)}),
    "opaque field": lambda ctx, who: ctx.run(pay_session, Session(Account(who))),
    "dict subclass": lambda ctx, who: ctx.run(pay_order, Counter({"who": who})),
}
each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def one_by_one(shape, names):
    async def payroll(ctx):
        for number, who in enumerate(names):
            await shape(ctx, who)
            if number == 1:
                await ctx.sleep("1d")

    return payroll


@each_shape
@pytest.mark.parametrize("order", [(1, 0, 2, 3), (2, 3, 0, 1), (0, 2, 1, 3)], ids=str)
@pytest.mark.varies_only_code("shape")
def test_loop_in_another_order_stalls_and_pays_nobody_twice(simulate, shape, order):
    reordered = [NAMES[index] for index in order]
    _, run = change(simulate, one_by_one(shape, NAMES), one_by_one(shape, reordered))
    assert "set" in stall(run)
    assert paid == ["ann", "bob"]


@each_shape
@pytest.mark.varies_only_code("shape")
def test_fan_out_in_another_order_gives_each_its_own_result(simulate, shape):
    def together(names):
        async def payroll(ctx):
            results = await asyncio.gather(*(shape(ctx, who) for who in names))
            await ctx.sleep("1d")
            return dict(zip(names, results, strict=True))

        return payroll

    _, run = change(simulate, together(NAMES), together(NAMES[::-1]))
    assert run.result() == {who: who for who in NAMES}


def test_lambda_that_indexes_a_list_in_another_order_stalls(simulate):
    def indexing(order):
        async def payroll(ctx):
            names = list(order)
            for index in range(len(names)):
                await ctx.run(lambda index=index: pay(names[index]))
                await ctx.sleep("1d")

        return payroll

    _, run = change(simulate, indexing(NAMES), indexing(NAMES[::-1]))
    assert "another order" in stall(run)
    assert paid == ["ann"]


@dataclass(slots=True)
class Slotted:
    who: str = ""


def put_in(box, who):
    box[:] = [who]


BOXES = {
    "attribute": (lambda: Account(""), lambda b, who: setattr(b, "who", who), lambda b: b.who),
    "slot": (Slotted, lambda b, who: setattr(b, "who", who), lambda b: b.who),
    "dict": (dict, lambda b, who: b.update(who=who), lambda b: b["who"]),
    "list": (list, put_in, lambda b: b[0]),
    "nested": (
        lambda: {"session": Session(Account(""))},
        lambda b, who: setattr(b["session"].account, "who", who),
        lambda b: b["session"].account.who,
    ),
}


@pytest.mark.parametrize("box", BOXES.values(), ids=BOXES)
@pytest.mark.parametrize("order", [(1, 0, 2, 3), (2, 3, 0, 1), (0, 2, 1, 3)], ids=str)
@pytest.mark.varies_only_code("box")
def test_body_that_edits_one_object_in_another_order_stalls(simulate, box, order):
    make, put, get = box

    def editing(names):
        async def payroll(ctx):
            box = make()
            for who in names:
                put(box, who)
                await ctx.run(echo, "another turn")
                await ctx.run(lambda: pay(get(box)))
                if who == names[1]:
                    await ctx.sleep("1d")

        return payroll

    _, run = change(simulate, editing(NAMES), editing([NAMES[index] for index in order]))
    assert "changed places" in stall(run)
    assert paid == ["ann", "bob"]


def test_object_that_both_the_body_and_its_steps_edit_stalls_nothing(result_of):
    async def flow(ctx):
        account = Account("")
        results = []
        for who in NAMES * 3:
            account.who = who
            results.append(await ctx.run(account.pay))
            await ctx.run(pay_account, account)
            if who == "cy":
                await ctx.sleep("1d")
        return results

    assert result_of(flow) == NAMES * 3


def test_inner_dict_that_both_the_body_and_its_steps_edit_stalls_nothing(result_of):
    async def flow(ctx):
        state = {"request": {"page": 0, "tries": 0}}

        async def fetch():
            state["request"]["tries"] += 1
            return state["request"]["page"]

        pages = []
        for number in range(12):
            state["request"]["page"] = number % 2
            pages.append(await ctx.run(fetch))
            if number % 3 == 2:
                await ctx.sleep("1d")
        return pages

    assert result_of(flow) == [0, 1] * 6


async def ann_then_bob(ctx):
    await ctx.run(lambda: pay("ann"))
    await ctx.sleep("1d")
    await ctx.sleep("1d")
    await ctx.run(lambda: pay("bob"))


def test_lambda_swapped_with_one_that_the_run_has_not_reached_stalls_at_once(simulate):
    async def bob_then_ann(ctx):
        await ctx.run(lambda: pay("bob"))
        await ctx.sleep("1d")
        await ctx.sleep("1d")
        await ctx.run(lambda: pay("ann"))

    sim, run = change(simulate, ann_then_bob, bob_then_ann)
    sim.advance("1d")
    assert run.info().status == "stalled"
    assert "changed places" in stall(run)
    sim.deploy(app_of(ann_then_bob))
    assert (run.result(), paid) == (None, ["ann", "bob"])


class Gateway:
    def __init__(self, name, key="first"):
        self.name = name
        self.key = key

    @torpor.step(retry=Retry(delay="1h"))
    async def charge(self):
        if torpor.current_step().attempt == 1:
            raise ConnectionError
        return self.name, self.key


def charging(*gateways):
    async def flow(ctx):
        return [await ctx.run(gateway.charge) for gateway in gateways]

    return flow


def test_step_between_attempts_takes_a_rotated_key(simulate):
    _, run = change(simulate, charging(Gateway("eu")), charging(Gateway("eu", "second")))
    assert run.result() == [("eu", "second")]


def test_step_that_was_tried_again_as_another_stays_stalled_after_a_rollback(simulate):
    eu, us = Gateway("eu"), Gateway("us")
    sim, run = change(simulate, charging(eu, us), charging(us, eu))
    assert "changed places" in stall(run)
    sim.deploy(app_of(charging(eu, us)))
    assert "changed places" in stall(run)


def test_two_opaque_arguments_of_one_call_that_are_swapped_stall(simulate):
    async def transfer(source, target):
        return source.who

    def moving(*names):
        async def flow(ctx):
            await ctx.run(transfer, *map(Account, names))
            await ctx.sleep("1d")

        return flow

    _, run = change(simulate, moving("ann", "bob"), moving("bob", "ann"))
    assert "changed places" in stall(run)
    run.retry(accept=True)
    assert run.result() is None


def test_swap_is_seen_though_the_objects_have_changed_too(simulate):
    def using(names, key):
        return one_by_one(lambda ctx, who: ctx.run(Account(who, key).pay), names)

    _, run = change(simulate, using(["ann", "bob"], "first"), using(["bob", "ann"], "second"))
    assert "changed places" in stall(run)


@pytest.mark.parametrize(
    "call",
    [
        lambda ctx, key: ctx.run(Account("ann", key).pay),
        lambda ctx, key: ctx.run(pay_account, Account("ann", key)),
        lambda ctx, key: ctx.run(pay_session, Session(Account("ann"), key)),
        lambda ctx, key: ctx.run(pay_order, {"who": "ann", "client": Account("ann", key)}),
    ],
    ids=["method", "argument", "dataclass", "member"],
)
def test_rotated_key_stalls_nothing_and_nor_does_its_rollback(simulate, call):
    def using(key):
        async def flow(ctx):
            for _ in range(3):
                await call(ctx, key)
                await ctx.sleep("1d")

        return flow

    sim, run = change(simulate, using("first"), using("second"))
    sim.advance("1d")
    sim.deploy(app_of(using("first")))
    assert (run.result(), len(paid)) == (None, 3)


def test_state_that_steps_leave_in_their_objects_stalls_nothing(result_of):
    accounts = [Account(who) for who in NAMES]
    session = Session(accounts[0])

    async def flow(ctx):
        results = []
        for account in accounts:
            results.append(await asyncio.gather(*(ctx.run(each.pay) for each in accounts)))
            await ctx.run(account.pay)
            await ctx.run(pay_session, session)
            await ctx.sleep("1d")
        return results

    assert result_of(flow) == [NAMES] * 4


def test_edited_lambda_stalls_nothing(simulate):
    async def old(ctx):
        who = "ann"
        result = await ctx.run(lambda: pay(who))
        await ctx.sleep("1d")
        return result

    async def new(ctx):
        who, amount = "ann", 5
        result = await ctx.run(lambda: pay(who.upper(), amount))
        await ctx.sleep("1d")
        return result, await ctx.run(lambda: pay("bob"))

    assert change(simulate, old, new)[1].result() == ("ann", "bob")


def test_step_may_count_in_its_closure_and_another_may_read_the_count(result_of):
    async def flow(ctx):
        count = 0

        async def count_up():
            nonlocal count
            count += 1

        for _ in range(3):
            await ctx.run(count_up)
            await ctx.run(lambda: echo(count))
            await ctx.sleep("1d")
        return "done"

    assert result_of(flow) == "done"
