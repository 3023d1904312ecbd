"""How `--dist loadfile` shares the tests out: a file to a worker, or more where that saves work."""

from xdist.scheduler import LoadFileScheduling

TOGETHER = {
    "tests/adapters/cloudflare/": "workerd",
    "tests/formats/test_stores.py": "workerd",
    "tests/adapters/kafka/": "kafka",
}
"""Each worker that gets one of these builds the Worker, or starts a broker, for itself."""


class Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        for start, group in TOGETHER.items():
            if nodeid.startswith(start):
                return group
        return super()._split_scope(nodeid)
