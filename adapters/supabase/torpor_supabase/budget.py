"""A `Budget` that also keeps a wake within Supabase's limit on CPU time."""

from collections.abc import Callable

from torpor.engine import Budget

# An instance is killed at 2 s, and takes no new request after 1 s. The rest of the second that a
# request can count on is for the last step, and for the driver, which is not metered.
_ALLOWANCE = 0.5


class CpuBudget(Budget):
    """Once the allowance is spent no step starts, and the run hands over to another request."""

    def __init__(self, now: float, seconds: float, busy: Callable[[], float]) -> None:
        super().__init__(now, seconds)
        self._busy = busy
        self._most = busy() + _ALLOWANCE

    def fits(self, now: float, timeout: float | None = None) -> bool:
        # However long its replay took, a wake gets one step, or the run would never advance.
        return super().fits(now, timeout) and not (self.used and self._busy() > self._most)
