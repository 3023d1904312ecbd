import pytest

from tests.simulation.bugs import BUGS


@pytest.mark.parametrize("name", BUGS)
def test_the_simulation_catches(name):
    assert BUGS[name].find() is not None
