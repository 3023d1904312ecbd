"""Arguments under format 2: their texts, their copies, and lists that grow."""

import copy
import random
from collections import Counter
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, create_model

from torpor import App
from torpor.model.digest import Frozen
from torpor.model.values.encoding import MAX_BYTES, Encoder
from torpor.testing import Simulator
from torpor.workflow.identity.describing import Describer
from torpor.workflow.identity.edits import Edits
from torpor.workflow.identity.objects import unfolded_outlines
from torpor.workflow.identity.snapshots import Snapshots


@dataclass(slots=True)
class Note:
    value: object = 0
    parts: list = field(default_factory=list)


class Message(BaseModel):
    value: object = 0
    parts: list = []


def text(value):
    return Snapshots().take(value).text


def test_member_that_cannot_be_stored_stands_only_for_itself():
    assert text({"who": "ann", "x": object()}) == text({"x": object(), "who": "ann"})
    assert text({"who": "ann", "x": object()}) != text({"who": "bob", "x": object()})
    assert text([[1, Counter()]]) != text([[2, Counter()]])
    assert text({1, object()}) != text({2, object()})


def test_argument_that_holds_itself_is_passed_as_it_is():
    cycle = [object()]
    cycle += [cycle, cycle]
    assert Snapshots().take(cycle).kept is cycle


def test_each_item_of_a_long_list_counts():
    lists = [[int(n == changed) for n in range(20)] for changed in range(21)]
    assert len({text(each) for each in [*lists, tuple(lists[0])]}) == 22


def mutate(rng, history):
    item = rng.choice(history)
    value = rng.choice([0, 1, True, 1.0, "1", [1], bytearray(b"a")])
    parts = item["parts"] if type(item) is dict else item.parts
    match rng.randrange(7):
        case 0 if type(item) is dict:
            item["value"] = value
        case 0:
            item.value = value
        case 1:
            parts.append(value)
        case 2 if parts:
            parts.pop()
        case 3 if type(item) is dict:
            item[rng.choice("ab")] = item.pop(rng.choice("ab"), 0)
        case 4:
            history[rng.randrange(len(history))] = copy.deepcopy(item)
        case 5:
            history.pop(rng.randrange(len(history)))
        case 6 if parts and type(parts[0]) in (list, bytearray):
            parts[0].append(1)


@pytest.mark.parametrize("make", [lambda: {"value": 0, "parts": []}, Note, Message])
def test_what_is_remembered_of_a_growing_list_never_shows(make):
    for seed in range(4):
        rng = random.Random(seed)
        snapshots = Snapshots()
        history = [make() for _ in range(16)]
        for _ in range(50):
            history.append(make())
            if rng.random() < 0.5:
                mutate(rng, history)
            snapshot = snapshots.take({"messages": history})
            assert snapshot.text == text({"messages": history})
            assert repr(Frozen([snapshot.kept], {}).thaw()[0]) == repr([{"messages": history}])


@pytest.mark.parametrize("edit", [{"text": "edited"}, {"text": None}, {"name": "ann"}])
def test_edit_of_an_old_message_is_seen(edit):
    snapshots = Snapshots()
    history = [{"text": str(number)} for number in range(20)]
    before = {snapshots.take(history).text for _ in range(3)}
    history[9].update(edit)
    assert snapshots.take(history).text == text(history) not in before


@pytest.mark.parametrize(("match_args", "most_per_turn"), [(True, 25), (False, 0.1)])
def test_replay_does_not_encode_a_growing_history_again(monkeypatch, match_args, most_per_turn):
    turns = 150
    walks = []
    replays = []
    app = App("agent")

    async def reply(history):
        return len(history)

    @app.workflow
    async def agent(ctx):
        before = len(walks)
        history = []
        for _ in range(turns):
            history.append({"n": await ctx.options(match_args=match_args).run(reply, history)})
        replays.append(len(walks) - before)
        await ctx.sleep("1d")

    walk = Encoder.walk
    monkeypatch.setattr(Encoder, "walk", lambda *args: walks.append(1) or walk(*args))
    Simulator(app).start("run", agent).result()
    assert len(replays) == 2
    assert replays[1] <= most_per_turn * turns


def test_outline_of_an_object_calls_no_property_and_ends():
    class Client:
        def __init__(self):
            self.itself = self
            self.wide = [[*range(1000)]] * 1000

        @property
        def connection(self):
            pytest.fail("a property was called")

    outlines = unfolded_outlines(Client())
    assert outlines.keys() == {"type", ".itself", ".wide"}
    assert len(outlines[".wide"]) < 2000


def measure(text, skip=()):
    return len(text)


def test_text_too_long_to_store_is_the_same_argument_beside_a_default():
    text = "x" * (MAX_BYTES + 1)
    describe = Describer(measure, Edits()).step
    alone, _ = describe(measure, (text,), {}, measure.__code__, 1)
    beside, _ = describe(measure, (text, ()), {}, measure.__code__, 1)
    assert alone.arguments == beside.arguments


def test_model_with_many_unset_fields_may_gain_another():
    id = uuid4()

    def order(options):
        fields = {f"option_{n}": (int, 0) for n in range(options)}
        return create_model("Order", id=(UUID, Field(default_factory=lambda: id)), **fields)()

    assert text(order(options=14)) == text(order(options=15))
