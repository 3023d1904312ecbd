import subprocess
import sys

import pytest

from tests.simulation.bugs import BUGS, STAGED_BUGS
from tests.simulation.bugs.staged import ROOT


@pytest.mark.parametrize("name", BUGS)
def test_the_simulation_catches(name):
    assert BUGS[name].find() is not None


def test_each_staged_bug_fails_its_test():
    command = [sys.executable, "-m", "tests.simulation.bugs", *STAGED_BUGS]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout
    missed = [name for name in STAGED_BUGS if f"{name} is caught" not in printed.splitlines()]
    assert missed == [], printed
