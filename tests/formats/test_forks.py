"""The runs in format_1.db can be forked."""

from datetime import timedelta

from tests.formats.test_formats import sim as sim
from tests.formats.workflows import VALUES


def test_fork_draws_what_the_original_drew(sim):
    assert sim.get("completed").fork(2).result()[0] is True
    assert sim.get("sleeping").fork(1).result() == (True, timedelta(days=30))


def test_fork_keeps_values_and_exceptions(sim):
    last = max(event.call or 0 for event in sim.get("values").history())
    echoed, alike, code = sim.get("values").fork(last).result()
    assert (echoed, alike, code) == (VALUES, {"a": "A", "b": "B", "c": "C"}, 51)
