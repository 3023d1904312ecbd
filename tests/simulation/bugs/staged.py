"""Running the test of each staged bug with that bug planted, all in one session of pytest."""

import re
import tempfile
from pathlib import Path

import pytest

from tests.simulation.bugs.planting import STAGED_BUGS, Patch

ROOT = Path(__file__).parents[3]
_OPTIONS = ["-qq", "--no-summary", "--assert=plain", "--tb=native", "-p", "no:cacheprovider"]
"""Nobody reads these failures, and pytest is slow to explain one."""


def catch_by_tests(names):
    """The names of the bugs whose tests fail as they should. It prints a line for each bug."""
    planter = _Planter(names)
    files = {STAGED_BUGS[name].test.partition("::")[0] for name in names}
    paths = [str(ROOT / file) for file in sorted(files)]
    # With the usual folder, pytest would end by deleting earlier sessions', which can take minutes.
    with tempfile.TemporaryDirectory() as folder:
        options = [*_OPTIONS, "--basetemp", folder, "-m", "not server"]
        pytest.main([*options, *paths], plugins=[planter])
    for name, verdict in planter.verdicts.items():
        print(name, verdict)
    return [name for name, verdict in planter.verdicts.items() if verdict == "is caught"]


class _Planter:
    """A plugin of pytest. A test with parameters catches a bug if any one of its cases does."""

    def __init__(self, names):
        self.verdicts = dict.fromkeys(names, "is NOT CAUGHT: there is no such test")
        self._errors = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        for name in self.verdicts:
            bug = STAGED_BUGS[name]
            for item in session.items:
                if item.nodeid.partition("[")[0] == bug.test:
                    self.verdicts[name] = self._try(bug, item)
                    if self.verdicts[name] == "is caught":
                        break
        return True

    def pytest_runtest_makereport(self, call):
        if call.when == "call" and call.excinfo is not None:
            self._errors.append(f"{call.excinfo.typename}: {call.excinfo.value}")

    def _try(self, bug, item):
        """Any other complaint is no proof, since the planting itself may be what is wrong."""
        self._errors.clear()
        with Patch.context() as patch:
            try:
                bug.plant(patch)
            except (LookupError, AttributeError) as error:
                return f"is NOT CAUGHT: it cannot be planted. {error}"
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        if any(re.search(bug.complaint, error) for error in self._errors):
            return "is caught"
        return f"is NOT CAUGHT: its test raised {self._errors}"
