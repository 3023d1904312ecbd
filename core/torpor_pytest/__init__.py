"""Torpor's pytest plugin.

pytest loads it in every run, so it has no hooks, and imports Torpor only for a test that asks.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from torpor.testing import Simulator


@pytest.fixture
def simulator() -> Iterator[Callable[..., "Simulator"]]:
    """Makes Simulators that are closed after the test: `sim = simulator(app)`.

    It takes the arguments of `torpor.testing.Simulator`.
    """
    from torpor.testing import Simulator

    with contextlib.ExitStack() as stack:

        def make(*apps: Any, **options: Any) -> Simulator:
            return stack.enter_context(Simulator(*apps, **options))

        yield make
