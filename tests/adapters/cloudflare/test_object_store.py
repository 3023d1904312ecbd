"""The store, inside real workerd."""

import pytest

from torpor.testing.contract import CHECKS


@pytest.mark.parametrize("name", [check.__name__ for check in CHECKS])
def test_contract(worker, name):
    worker.probe("check", name)


def test_a_journal_larger_than_one_message_between_objects_is_read_whole(worker):
    sizes = [3_000_000 + n for n in range(12)]
    assert sum(sizes) > 32 * 1024 * 1024
    assert worker.probe("journal_sizes", sizes) == sizes


def test_the_index_gives_labels_to_a_known_record_and_takes_them_from_a_deleted_one(worker):
    def tell(origin, revision=0, labels=(), gone=()):
        fields = {"origin": origin, "revision": revision, "labels": labels}
        worker.probe("tell", "labelled", origin and fields, gone)
        return worker.probe("labelled", "backfilled")

    assert tell("one") == []
    assert tell("one", 1, ["backfilled"]) == ["labelled"]
    assert tell("one") == ["labelled"]
    assert tell(None, gone=["one"]) == []
    assert tell("two") == []


def test_the_index_ignores_news_that_arrives_late(worker):
    def tell(origin, revision, gone=()):
        fields = {"app": "late", "origin": origin, "revision": revision, "due_at": revision}
        worker.probe("tell", "x", origin and fields, gone)
        return [at for _, at in worker.probe("store", "due", "late", 99, 9)]

    assert tell("first", 2) == [2]
    assert tell("first", 1) == [2]
    assert tell(None, 0, ["first"]) == []
    assert tell("first", 3) == []
    assert tell("second", 0) == [0]
    assert tell("first", 4) == [0]
    assert tell(None, 0, ["first"]) == [0]
