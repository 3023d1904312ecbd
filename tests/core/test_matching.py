"""Matching one turn's calls to its records, with no engine and no workflow around it."""

import functools
import itertools
import sys

import pytest

from torpor import App
from torpor.model import journal as j
from torpor.model.ledger import Ledger
from torpor.replay.matching import ReplayMismatch
from torpor.replay.positions import Positions
from torpor.replay.turns import RecordedTurn
from torpor.workflow.building import CallBuilder
from torpor.workflow.calls import Call

SITE = sys._getframe().f_code, 0
both_formats = pytest.mark.parametrize("rules", [1, 2])


async def flow(ctx):
    pass


def pay(who, amount=1):
    pass


class Client:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def get(self):
        pass


def step(fn, *args, options=None, **kwargs):
    return lambda builder: builder.step(SITE, options or {}, fn, args, kwargs)


def sleep(until):
    return lambda builder: Call("sleep", "", SITE, until=until)


def begin(records=(), rules=2, ledger=None, accept=False):
    """Begin a turn, as the last of a journal."""
    app = App("a")
    app.workflow(flow)
    recorded = RecordedTurn(j.Began(0), ledger or Ledger())
    recorded.calls += records
    positions = Positions("run", "0" * 12, rules)
    positions.accepts = accept
    positions.begin_turn(recorded)
    return CallBuilder(app.latest("flow"), rules, lambda name: False), positions


def turn(asked, records=(), rules=2, **options):
    """Take such a turn. Gives the calls' positions and the new entries."""
    builder, positions = begin(records, rules, **options)
    calls = [make(builder) for make in asked]
    positions.assign(calls, lambda: ("ends", "before it"))
    return [call.position for call in calls], positions.take_notes()


def rematch(old, new, rules=2, **options):
    return turn(new, turn(old, rules=rules)[1], rules, **options)[0]


def test_stored_descriptions_do_not_change():
    calls = [
        step(pay, "ann"),
        step(pay, amount=[*range(20)], who={"x": Client(id=1)}, options={"revision": 2}),
        step(Client(id=1).get),
    ]
    assert [record.digest for record in turn(calls)[1]] == [
        "xpMPjnfeSEJ~!c0C+.*xpMPjnf",
        "48LyYLGjoO0=Rujr0ShXp20~!c0C+~#0O4TUJCxw@2.*cAIhNFCEqfRjvx|#0qkaMXy5jkMGf",
        "1r1vyaMyTl8~!oO4TUJCxw.",
    ]


def test_plain_step_is_stored_in_about_as_many_bytes_as_in_format_1():
    (old,), (new,) = (turn([step(pay, "ann")], rules=rules)[1] for rules in (1, 2))
    assert len(new.digest) <= len(old.digest) + 4


@pytest.mark.parametrize(
    "make",
    [
        step(sleep, 1),
        step(pay, "ann"),
        step(pay, "ann", 1),
        step(pay, ["ann"], amount=2, options={"revision": 2}),
        step(pay, amount=2, who={"id": 1}),
        step(pay, Client(id=1)),
        step(pay, no_such_parameter=1),
        step(begin, accept=True, rules=1),
        step(step, 1, 2, b=3, a=4, options=None),
    ],
)
def test_call_that_is_made_again_and_again_is_described_as_it_first_was(make):
    builder, _ = begin()
    described = [
        (call.identity.write(True, ()), call.identity.names(), call.work.arguments.thaw())
        for call in map(make, [builder] * 4)
    ]
    assert described == described[:1] * 4


def test_traits_of_an_object_are_stored_once():
    get = Client(url="a", key="b").get
    assert ["|" in record.digest for record in turn([step(get)] * 2)[1]] == [True, False]


@both_formats
def test_calls_of_a_turn_are_matched_in_any_order(rules):
    calls = [step(pay, "ann"), step(Client(id=1).get), step(Client(id=2).get), sleep(1), sleep(2)]
    records = turn(calls, rules=rules)[1]
    for order in itertools.permutations(range(5)):
        positions, added = turn([calls[index] for index in order], records, rules)
        assert (positions, added) == ([index + 1 for index in order], [])


@both_formats
def test_calls_that_are_alike_keep_their_order_and_a_further_one_is_new(rules):
    assert rematch([step(pay, "ann")] * 2, [step(pay, "ann")] * 3, rules) == [1, 2, 3]


@both_formats
@pytest.mark.parametrize("new", [[], [step(pay, "bob")], [step(print, "ann")], [sleep(1)]])
def test_record_that_no_call_fits_is_a_mismatch(rules, new):
    with pytest.raises(ReplayMismatch):
        rematch([step(pay, "ann")], new, rules)


def test_format_1_matches_arguments_only_as_they_were_spelled():
    with pytest.raises(ReplayMismatch):
        rematch([step(pay, "ann")], [step(pay, who="ann")], rules=1)


def test_objects_are_paired_by_the_traits_that_are_steady():
    def clients(*rows):
        return [step(Client(name=name, uses=uses, key=key).get) for name, uses, key in rows]

    old = clients(("a", 0, "old"), ("b", 1, "old"), ("c", 2, "old"))
    new = clients(("c", 3, "new"), ("a", 1, "new"), ("b", 2, "new"))
    assert rematch(old, new) == [3, 1, 2]


def test_objects_that_differ_only_in_a_counter_that_moved_on_are_never_paired_by_it():
    old, new = ([step(Client(uses=n).get) for n in counts] for counts in ((0, 1), (1, 2)))
    with pytest.raises(ReplayMismatch, match="changed places"):
        rematch(old, new)


def revised(*args):
    return step(pay, *args, options={"revision": 2})


@both_formats
def test_revision_covers_a_finished_call_and_is_recorded_with_a_new_one(rules):
    assert rematch([step(pay, "ann", 10)], [revised("ann", 12)], rules) == [1]
    assert rematch([revised("ann", 12)], [step(pay, "ann", 12)], rules) == [1]
    with pytest.raises(ReplayMismatch):
        rematch([revised("ann", 12)], [revised("ann", 15)], rules)


@both_formats
def test_revision_covers_a_step_that_has_not_begun_and_the_journal_notes_its_arguments(rules):
    records = turn([step(pay, "ann", 10)], rules=rules)[1]
    again = functools.partial(turn, [revised("ann", 12)], records, rules)
    (wanted,) = turn([revised("ann", 12)], rules=rules)[1]
    assert again(ledger=Ledger(records))[1] == [j.Accepted(1, wanted.digest)]
    with pytest.raises(ReplayMismatch):
        again(ledger=Ledger([*records, j.Attempted(1, "pay", 1, True)]))


def test_revision_pairs_by_an_unchanged_argument_that_has_moved():
    old = [step(print, who) for who in ("ann", "bob")]
    new = [step(print, "dear", who, options={"revision": 2}) for who in ("bob", "ann")]
    assert rematch(old, new) == [2, 1]


def test_revision_does_not_guess_when_values_move_from_one_call_to_the_next():
    assert rematch([step(pay, 10), step(pay, 20)], [revised(10), revised(25)]) == [1, 2]
    with pytest.raises(ReplayMismatch):
        rematch([step(pay, 10), step(pay, 20)], [revised(20), revised(30)])


def test_format_1_cannot_pair_several_revised_calls_but_accept_goes_by_order():
    old = [step(pay, "ann", 10), step(pay, "bob", 10)]
    new = [revised("ann", 12), revised("bob", 12)]
    with pytest.raises(ReplayMismatch):
        rematch(old, new, rules=1)
    assert rematch(old, new, rules=1, accept=True) == [1, 2]


def test_wide_fan_out_with_a_new_price_is_paired_in_any_order():
    numbers = range(1000)
    old = [step(pay, number, 10) for number in numbers]
    new = [revised(number, 12) for number in reversed(numbers)]
    assert rematch(old, new) == [number + 1 for number in reversed(numbers)]


@both_formats
@pytest.mark.parametrize(("made", "is_patched"), [("ann", True), ("bob", False)])
def test_patch_takes_effect_only_after_the_very_calls_that_were_recorded(rules, made, is_patched):
    builder, positions = begin(turn([step(pay, "ann")], rules=rules)[1], rules)
    assert positions.patched("new", [step(pay, made)(builder)], ()) is is_patched
