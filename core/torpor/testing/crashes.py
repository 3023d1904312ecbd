"""`crash_everywhere`: one scenario, run once for each point at which the process could die."""

import inspect
from collections.abc import Callable

from torpor.client.blocking import Portal
from torpor.testing.faults import CrashPoints
from torpor.testing.simulator import Simulator
from torpor.workflow.app import App


def crash_everywhere(
    app: App, scenario: Callable[[Simulator], object], *others: App, warm: bool = False
) -> int:
    """Run the scenario with no crash, and then once for each point at which it could crash.

    A client's call also dies between any two of its writes, and is then made again.

    A step that has run but is not recorded yet runs again, as it would in production. So reset
    what the steps collect at the top of the scenario, and assert on what is idempotent.

    Args:
        app: The code.
        scenario: A `def` or an `async def`. It gets a new `Simulator`, and asserts what must hold.
        *others: More apps on the same store.
        warm: Keep parked runs in memory between crashes.

    Returns:
        The number of crash points.

    Raises:
        AssertionError: The scenario failed after a crash. The message says where that was.
            What the scenario raises with no crash is passed on as it is.
        TypeError: The scenario is a generator.
    """

    def attempt(fuse: CrashPoints) -> None:
        with Simulator(app, *others, warm=warm, fuse=fuse) as sim:
            outcome = scenario(sim)
            if inspect.isgenerator(outcome) or inspect.isasyncgen(outcome):
                raise TypeError("The scenario has a `yield`, so none of it would run. Remove that.")
            if inspect.isawaitable(outcome):
                portal = Portal()
                try:
                    portal.wait(outcome)
                finally:
                    portal.close()

    calm = CrashPoints()
    attempt(calm)
    for point in range(1, calm.points + 1):
        fuse = CrashPoints(point)
        try:
            attempt(fuse)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # pytest's own failures are not Exceptions.
            raise AssertionError(
                f"The scenario fails when the process dies {fuse.blown or 'nowhere'} "
                f"(crash point {point} of {calm.points}): {error!r}"
            ) from error
    return calm.points
