"""Digests of arguments, and the copies that steps get."""

import os
import subprocess
import sys
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID, uuid4

from pydantic import BaseModel, Field, create_model

from torpor.model.digest import digest, digest_encoded, freeze
from torpor.model.values import encode


@dataclass
class Order:
    id: int
    tags: list = field(default_factory=list)


class Cart(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    items: list[str] = Field(default_factory=list)
    count: int = 1


def test_digests_do_not_change():
    state = Enum("State", "NEW")
    rich = [1.0, 2.5, "é", b"a", {2: (3,)}, {"b", "a"}, Decimal("1.0"), Order(1), state.NEW]
    assert [
        freeze((), {}).digest,
        freeze((1, "a", None, True), {"b": [2], "a": {"y": 1, "x": 2}}).digest,
        digest(rich),
        digest(datetime(2026, 1, 1, tzinfo=UTC)),
        digest(Cart(count=2)),
        digest(object()),
    ] == [
        "e4a6a0577479b2b4",
        "e0e8682ce775af41",
        "5cec41b6c1930665",
        "c4e6fc2289325cbe",
        "1126b6cb18b5cece",
        "69a9e026c40e6e0a",
    ]


def test_digests_of_fields_at_or_near_their_defaults_do_not_change():
    state = Enum("State", "NEW OLD")
    defaults = {"z": None, "é": Decimal("1.0"), "state": state.NEW, "on": True, "more": {}}
    model = create_model("Model", **{name: (object, value) for name, value in defaults.items()})
    values = [
        model(),
        model(z=0, é=Decimal("1.00"), state=state.OLD, on=1, more=[]),
        model(more={"b": [0.5, None, False, "é", 1], "a": [model(z=model()), {1: 2}]}),
    ]
    assert [digest(value) for value in values] == [
        "7286394973833cee",
        "117919ada6c1eb32",
        "e5ffc5c0abcbac43",
    ]
    assert [digest_encoded(encode(value)) for value in values] == [
        "6a2c2d8d466e24ce",
        "117919ada6c1eb32",
        "da98d144e38f8bdc",
    ]


def test_default_that_is_changed_in_place_counts_as_it_is_now():
    model = create_model("Model", items=(list, []))
    at_default = digest(model())
    model.model_fields["items"].default.append(1)
    assert digest(model(items=[1])) == at_default != digest(model(items=[]))


def test_field_of_a_dataclass_is_read_through_its_descriptor():
    class Doubled:
        def __get__(self, instance, owner):
            return 0 if instance is None else 2 * vars(instance)["id"]

        def __set__(self, instance, value):
            vars(instance)["id"] = value

    @dataclass
    class Order:
        id: int = Doubled()

    assert digest(Order(1)) == digest(make_dataclass("Order", ["id"])(2))


def test_digest_is_the_same_under_another_hash_seed():
    value = "{frozenset({'a', 'b', 1}), ('c', None), 'd', 'e'}"
    code = f"from torpor.model.digest import digest; print(digest({value}))"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    theirs = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert theirs.strip() == digest(eval(value))


def test_order_of_keys_does_not_count():
    assert digest({"a": 1, "b": {1: 0, 2: 0}}) == digest({"b": {2: 0, 1: 0}, "a": 1})
    assert freeze((), {"a": 1, "b": 2}).digest == freeze((), {"b": 2, "a": 1}).digest


def test_different_arguments_differ():
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: 1}, {"1": 1}, None, "null", "<object>"]
    values += [object(), Order(1), Order(2), Order(1, ["a"]), {"id": 1}, [1, 2], [2, 1]]
    calls = [((value,), {}) for value in values]
    calls += [((), {}), ((1, 2), {}), ((2, 1), {}), (("1,2",), {}), ((), {"a": 1}), ((), {"b": 1})]
    assert len({freeze(*call).digest for call in calls}) == len(calls)


def test_class_may_move_and_gain_fields_with_defaults():
    gained = [("note", str, "x"), ("more", dict, field(default_factory=lambda: {"a": 1}))]
    assert digest(make_dataclass("Order", [("id", int), *gained])(1)) == digest(Order(1))
    assert digest(create_model("Cart", count=(int, 1))(count=2)) == digest(Cart(count=2))


def test_model_default_counts_only_once_it_is_changed():
    cart = Cart()
    assert digest(cart) == digest(Cart(count=1, items=[])) != digest(Cart(id=uuid4()))
    cart.items.append("a")
    assert digest(cart) != digest(Cart())
    assert digest_encoded(encode(cart)) != digest_encoded(encode(Cart()))


def test_each_thaw_is_a_fresh_copy_from_the_time_of_the_call():
    @dataclass
    class Local:
        items: list

    argument = Local([1])
    frozen = freeze((argument,), {"more": argument.items})
    argument.items.append(2)
    frozen.thaw()[0][0].items.append(3)
    assert frozen.thaw() == ([Local([1])], {"more": [1]})


def test_unstorable_argument_is_passed_as_it_is():
    cycle, client = [], {"session": object()}
    cycle.append(cycle)
    args, kwargs = freeze((cycle,), {"client": client}).thaw()
    assert args[0] is cycle
    assert kwargs["client"] is client
    assert digest(object()) == digest(object())


def test_arguments_have_no_size_limit():
    large = ["a" * 3_000_000]
    assert freeze((large,), {}).thaw()[0][0] is not large
    assert digest(large) != digest([large[0] + "b"])
