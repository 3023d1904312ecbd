import contextlib
import uuid

import pytest

from tests.adapters.kafka.broker import Broker
from tests.adapters.kafka.cluster import Site

_running = contextlib.ExitStack()
_brokers = []


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    """One broker serves all of this folder's tests."""
    if not _brokers:
        _brokers.append(_running.enter_context(Broker(tmp_path_factory.mktemp("broker"))))
        _running.callback(_brokers.clear)
    return _brokers[0]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Stop the broker after the last of them. Even an idle one uses CPU."""
    try:
        return (yield)
    finally:
        if nextitem is None or nextitem.path.parent != item.path.parent:
            _running.close()


def pytest_unconfigure():
    _running.close()  # After Ctrl-C, say.


@pytest.fixture
def site(kafka, tmp_path):
    with Site(kafka, uuid.uuid4().hex, tmp_path) as fresh:
        yield fresh
