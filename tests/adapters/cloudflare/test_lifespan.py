"""An app's lifespan, on a Worker in real workerd."""


def test_objects_share_one_lifespan_and_its_failure_costs_no_attempt(worker):
    ids = [worker.begin("pool_user") for _ in range(4)]
    assert [worker.result(id) for id in ids] == [[2, 1]] * 4
    assert "The lifespan fail_once_then_open()" in worker.log
