"""Limits, where each run and each limit is an object of its own."""

import itertools

from tests.support.processes import eventually


def test_runs_take_turns_under_a_count_and_a_rate(worker):
    worker.http.post("/runs", json={"id": "visits", "workflow": "visits"}).raise_for_status()
    stays = [stay for visit in worker.result("visits") for stay in visit]
    assert len(stays) == 6
    assert all(after[0] - before[0] > 0.28 for before, after in itertools.pairwise(stays))
    eventually(lambda: worker.http.get("/limits").json() == {"limits": []})
