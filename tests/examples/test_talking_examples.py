"""The examples of events, questions and `signal_with_start`, wherever their processes die."""

from datetime import timedelta

import pytest

from examples.account import account
from examples.batching import batching
from examples.debounce import debounce
from examples.webhook import webhook
from tests.examples.test_examples import printed  # noqa: F401
from torpor.testing import crash_everywhere


@pytest.mark.parametrize("is_paid_first", [True, False])
def test_order_ships_once_whichever_comes_first(printed, is_paid_first):  # noqa: F811
    def scenario(sim):
        if not is_paid_first:
            sim.start("order-42", webhook.fulfil, 42)
            sim.advance("1d")
        assert sim.publish("paid:42", {"cents": 1999}) is True
        assert sim.publish("paid:42", {"cents": 1}) is False
        assert sim.start("order-42", webhook.fulfil, 42).result() == "shipped"
        assert printed() == ["Shipped order 42, for which 1999 cents were paid"]

    crash_everywhere(webhook.app, scenario)


def test_only_the_last_edit_of_each_burst_is_indexed(printed):  # noqa: F811
    def scenario(sim):
        for text, pause in [("a", "50s"), ("b", "50s"), ("c", "1h"), ("d", "1h")]:
            sim.signal_with_start("doc", "edit", text, debounce.reindex)
            sim.advance(pause)
        assert printed() == ["Indexed doc: c", "Indexed doc: d"]

    crash_everywhere(debounce.app, scenario)


def test_each_note_is_in_one_digest(printed):  # noqa: F811
    def scenario(sim):
        began = sim.now()
        for note in "abcde":
            run = sim.signal_with_start("ada", "note", note, batching.digest, size=2)
        run.result()
        assert printed() == ["To ada: a, b", "To ada: c, d", "To ada: e"]
        assert sim.now() - began == timedelta(hours=1)

    crash_everywhere(batching.app, scenario)


def test_account_takes_each_change_once():
    def scenario(sim):
        run = sim.start("account", account.account, changes_in_a_journal=2)
        assert run.ask("change", 500, key="deposit") == 500
        with pytest.raises(ValueError, match="only 500"):
            run.ask("change", -800)
        assert run.ask("change", 500, key="deposit") == 500
        assert run.ask("change", -200) == 300

    crash_everywhere(account.app, scenario)
