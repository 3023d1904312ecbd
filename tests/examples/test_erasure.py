"""The example that erases a customer."""

from examples.erasure import erasure
from torpor.testing import crash_everywhere


def test_erasure_leaves_only_the_other_customer(capsys):
    def scenario(sim):
        for customer, email in (42, "ada@example.com"), (7, "bob@example.com"):
            sim.options(tags=[f"customer:{customer}"]).start(None, erasure.subscribe, email)
        sim.advance("8d")
        assert sim.count(tag="customer:42") == 3
        erasure.erase(sim, 42)
        capsys.readouterr()
        sim.advance("7d")
        assert {*capsys.readouterr().out.splitlines()} == {"To bob@example.com: This week's news"}
        assert [run.info().tags for run in sim.list()] == [["customer:7"]] * 4

    crash_everywhere(erasure.app, scenario)
