"""A few seconds of the soak, and proof that each of its checks can fail."""

import inspect
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

import torpor
from tests.proof import soak_app
from tests.proof.soak import Plan, all_turns, audit, never_exercised, soak
from tests.proof.soak_notes import faults_in
from tests.proof.soak_store import growth
from tests.proof.workers import Workers
from tests.support.processes import eventually
from torpor.workflow.steps import Options

SOURCE = "".join(file.read_text() for file in Path(__file__).parent.glob("soak*.py"))
NEED_THE_FUNCTION = ["delegate", "look"]
OTHERS = sorted({*all_turns("sqlite")} - {"order", "lock", *NEED_THE_FUNCTION})
SHORT = Plan(seconds=2, rate=6, turns=[], pause=0.7, most_harms=2, workers=2)
HALVES = {
    "sqlite": SHORT._replace(turns=OTHERS[:10], changes=["rotation"], has_function=False),
    "postgres": SHORT._replace(
        turns=[*NEED_THE_FUNCTION, *OTHERS[10:], "transact"], changes=["rollout"]
    ),
}
"""To be quick, each store gets one change and half of the stories. Neither gets the commands."""


@pytest.mark.parametrize("store", HALVES)
def test_short_soak_has_no_fault_and_would_show_one(store, tmp_path):
    turns = ["order", "lock", *HALVES[store].turns]
    plan = HALVES[store]._replace(turns=turns, rate=len(turns) / SHORT.seconds)
    found = soak(store, tmp_path, plan)
    assert found.faults == []
    unused = never_exercised(store, found.counts)
    assert "kill" not in unused
    assert not any({f"story: {name}", f"story: {name} over HTTP"} <= {*unused} for name in turns)
    assert ("Rollout.finish" in unused) == ("rollout" not in plan.changes)
    assert ("Rotation.finish" in unused) == ("rotation" not in plan.changes)
    check_that_false_notes_are_caught(found.notes)
    check_that_a_false_ledger_is_caught(found.effects, found.histories)
    check_that_a_false_journal_is_caught(found.effects, found.histories)
    check_that_growth_is_caught(found.samples[0])


@pytest.mark.parametrize("cls", [torpor.Context, torpor.Client, torpor.Run, torpor.Promise])
def test_soak_uses_every_public_method(cls):
    methods = {name for name in dir(cls) if callable(getattr(cls, name)) and name[0] != "_"}
    assert methods - {*re.findall(r"\.(\w+)", SOURCE)} == set()


@pytest.mark.parametrize("takes_options", [torpor.Client.options, torpor.Retry, torpor.Limit])
def test_soak_uses_every_option(takes_options):
    options = {*inspect.signature(takes_options).parameters, *Options.__annotations__} - {"self"}
    assert options - {*re.findall(r"(\w+)=", SOURCE)} == set()


def test_worker_is_out_of_reach_of_the_shell_and_ends_with_its_starter(tmp_path):
    with Workers(tmp_path, f"sqlite:///{tmp_path}/runs.db", soak_app.__name__, 5) as workers:
        worker = workers.start()
        eventually(lambda: workers.is_ready(worker))
        assert os.getsid(worker.pid) != os.getsid(0)
        worker.stdin.close()
        assert worker.wait(60) == 0


def check_that_a_false_ledger_is_caught(effects, histories):
    def faults(effects):
        return "\n".join(audit(effects, histories))

    shipped = [each for each in effects if each.step == "ship"]
    others = [each for each in effects if each.step != "ship"]
    once = shipped[0]._replace(step="once")
    entries_first = sorted(effects, key=lambda each: each.step)
    assert "ship ran" in faults(effects + shipped * 9)
    assert "ship has a result that no attempt gave" in faults(others)
    assert "ship changed its key" in faults([*effects, shipped[0]._replace(key="new")])
    assert "key of another step" in faults([each._replace(key="same") for each in effects])
    assert "was given up" in faults([each._replace(attempt=0) for each in effects])
    assert "at_most_once step ran twice" in faults([*effects, once, once])
    assert "had the lock at once" in faults(entries_first)


def check_that_a_false_journal_is_caught(effects, histories):
    id = next(each.run for each in effects if each.step == "ship")
    result = next(each for each in histories[id] if each.type == "returned" and each.kind == "step")
    repeated = [*histories[id], replace(result, type="attempted", attempt=9)]
    assert "after its result was recorded" in audit(effects, histories | {id: repeated})[0]
    assert "journal has 0 attempts" in audit(effects, histories | {id: []})[0]


def check_that_false_notes_are_caught(notes):
    result = next(each for each in notes if each.kind == "result")
    span = next(each for each in notes if each.kind == "span")
    assert faults_in([*notes, result]) == [f"{result.run}: an observer heard a result twice"]
    assert faults_in([*notes, span._replace(value="other")]) == [f"{span.run} has 2 traces"]


def check_that_growth_is_caught(sample):
    assert growth([sample] * 10) == []
    for name, value in sample.items():
        leaking = [sample | {name: (value + 1) * minute} for minute in range(10)]
        [fault] = growth(leaking)
        assert fault.startswith(f"{name} grew")
