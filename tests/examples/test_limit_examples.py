"""The examples of limits keep within them, wherever their process dies."""

from examples.exports import exports
from examples.payments import payments
from torpor import current_step
from torpor.testing import crash_everywhere


def test_payments_never_pass_the_providers_rate():
    def scenario(sim):
        requests = []
        keys = set()

        def charge(account, customer, cents):
            requests.append(sim.now().timestamp())
            keys.add(current_step().key)
            return payments.charge(account, customer, cents)

        sim.mock(payments.charge, charge)
        assert sim.start("run", payments.bill, "acme", 6).result() == 6 * 999
        assert len(keys) == 6
        assert all(last - first >= 1 for first, last in zip(requests, requests[5:], strict=False))
        assert sim.limits() == []

    crash_everywhere(payments.app, scenario)


def test_tenant_has_two_exports_at_a_time(capsys):
    def scenario(sim):
        run = sim.start("run", exports.export_all, "acme")
        sim.advance("5m")
        assert [(each.key, each.holding, each.waiting) for each in sim.limits()] == [("acme", 2, 1)]
        assert len({*capsys.readouterr().out.splitlines()}) == 2
        assert run.result() == ["acme/orders.csv", "acme/customers.csv", "acme/invoices.csv"]
        assert sim.limits() == []
        capsys.readouterr()

    crash_everywhere(exports.app, scenario)
