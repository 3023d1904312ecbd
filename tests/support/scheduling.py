"""How `--dist loadfile` shares the tests out, so that no core is idle.

A file goes to one worker, or several files where that saves work. Many tests mostly wait, for a
server or the clock. So the first worker keeps to those that only compute, while the others work
through the rest, the longest first. At the end all share what is left.
"""

from xdist.scheduler import LoadFileScheduling

TOGETHER = {
    "tests/adapters/cloudflare/": "workerd",
    "tests/formats/test_stores.py": "workerd",
    "tests/adapters/kafka/": "kafka",
}
"""Each worker that gets one of these builds the Worker, or starts a broker, for itself."""

COMPUTING = ("tests/behaviour/", "tests/core/")
LONG = (
    "workerd",
    "kafka",
    "tests/adapters/aws/test_ministack.py",
    "tests/adapters/browser/",
    "tests/adapters/gcp/test_deployed.py",
    "tests/adapters/gcp/test_real_gcloud.py",
    "tests/adapters/http/test_openapi.py",
    "tests/adapters/sql/test_fleet.py",
    "tests/adapters/sql/test_limited_fleet.py",
    "tests/adapters/supabase/",
    "tests/adapters/vercel/",
    "tests/agents/",
    "tests/docs/test_tutorial.py",
    "tests/packaging/",
    "tests/proof/",
    "tests/simulation/",
)
"""One of these that began late would leave its worker running alone."""


class Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        for start, group in TOGETHER.items():
            if nodeid.startswith(start):
                return group
        return super()._split_scope(nodeid)

    def _assign_work_unit(self, node):
        def rank(scope):
            computes = scope.startswith(COMPUTING)
            wants_computing = node is self.nodes[0]
            return computes != wants_computing, not scope.startswith(LONG)

        # Among equals the queue's own order holds: the most tests first.
        self.workqueue.move_to_end(min(self.workqueue, key=rank), last=False)
        super()._assign_work_unit(node)
