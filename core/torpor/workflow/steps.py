"""A step's options, and what a step can learn about itself while it runs.

Any function can be a step. `@step` only notes default options on a wrapper, where `ctx.run` finds
them. The engine runs each attempt, sets `running_step` for it, and asks `Retry` about a failure.
"""

import functools
import inspect
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, overload

from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import Fatal, StepInterrupted, TorporError
from torpor.model.logs import log
from torpor.model.names import check_id, check_name
from torpor.model.retry_after import retry_after
from torpor.model.start_options import READERS
from torpor.workflow.limits import Limits, check_keys, read_limits

F = TypeVar("F", bound=Callable[..., Any])


class RetryAfter(TorporError):
    """Raise this in a step to set the delay before its next attempt. It counts as an attempt.

    Args:
        delay: The next attempt is never sooner, whatever the retry's `max_delay` is.

    Raises:
        BadInput: `delay` is not a length of time.
    """

    def __init__(self, delay: Duration) -> None:
        self.seconds = to_seconds(delay)
        super().__init__(self.seconds)

    def __str__(self) -> str:
        return f"The step asked to be tried again after {self.seconds:g} s."


@dataclass(frozen=True)
class Retry:
    """How often a step is tried, and how long the run sleeps between attempts.

    Args:
        attempts: The most tries, counting the first. None has no limit.
        delay: The sleep after the first failure.
        factor: What each further failure multiplies the sleep by.
        max_delay: The longest sleep.
        never: Exception classes that are not retried. `Fatal` never is.
        when: Takes the exception, and says whether to retry it. It is not asked about a crash.

    Raises:
        ValueError: `attempts` or `factor` is not a number from 1.
        TypeError: `never` holds something other than exception classes, or `when` is no function.
        BadInput: A delay is not a length of time.
    """

    attempts: int | None = 5
    delay: Duration = "1s"
    factor: float = 2
    max_delay: Duration = "5m"
    never: tuple[type[BaseException], ...] = ()
    when: Callable[[Any], object] | None = None

    def __post_init__(self) -> None:
        if self.attempts is not None and (type(self.attempts) is not int or self.attempts < 1):
            raise ValueError(
                f"Retry(attempts={self.attempts!r}): it counts the first try, so it is a whole "
                "number from 1, or None for no limit."
            )
        if not (hasattr(self.factor, "__float__") and 1 <= self.factor < math.inf):
            raise ValueError(f"Retry(factor={self.factor!r}): it must be a finite number from 1.")
        to_seconds(self.delay)
        to_seconds(self.max_delay)
        given: Any = self.never
        never = tuple(given) if isinstance(given, list | tuple | set) else (given,)
        if not all(isinstance(item, type) and issubclass(item, BaseException) for item in never):
            raise TypeError(f"Retry(never={given!r}): it takes exception classes.")
        object.__setattr__(self, "never", never)
        if self.when is not None and not _is_plain_function(self.when):
            raise TypeError(
                f"Retry(when={self.when!r}): it takes a plain function of the exception.\n"
                "    right: Retry(when=lambda error: isinstance(error, ConnectionError))"
            )

    def gives_up(self, failures: int, error: BaseException) -> bool:
        """Decide whether a step has failed for good.

        Args:
            failures: How many attempts have failed, counting this one.
            error: What this one raised.

        Returns:
            True if there is to be no other attempt.
        """
        is_last = self.attempts is not None and failures >= self.attempts
        if is_last or isinstance(error, (Fatal, *self.never)):
            return True
        if self.when is None or isinstance(error, StepInterrupted):
            return False
        try:
            return not self.when(error)
        except Exception as raised:
            log.error("Retry(when=) raised %r, so the step is not tried again.", raised)
            return True

    def asked_delay(self, error: BaseException, now: float) -> float | None:
        """Find the sleep that an exception asks for, in place of the backoff.

        Args:
            error: What an attempt raised.
            now: The time, in seconds since 1970.

        Returns:
            The seconds of a `RetryAfter`, or of an HTTP error's `Retry-After` up to `max_delay`.
            None for any other exception, and for a header that asks for no wait.
        """
        if isinstance(error, RetryAfter):
            return error.seconds
        seconds = retry_after(error, now)
        return min(seconds, to_seconds(self.max_delay)) if seconds else None

    def backoff(self, failures: int, jitter: float) -> float:
        """Work out the sleep before the next attempt.

        Args:
            failures: How many attempts have failed.
            jitter: A random number from 0 to 1, which spreads sleeps by a tenth either way.

        Returns:
            Seconds.
        """
        delay = to_seconds(self.delay)
        longest = max(delay, to_seconds(self.max_delay))
        growth = math.exp(min((failures - 1) * math.log(self.factor), 100))
        return min(min(delay * growth, longest) * (0.9 + jitter / 5), longest)


def _is_plain_function(given: object) -> bool:
    return callable(given) and not (inspect.isclass(given) or inspect.iscoroutinefunction(given))


class StepOptions(TypedDict, total=False):
    name: str
    retry: Retry
    timeout: Duration | None
    heartbeat: Duration | None
    at_most_once: bool
    limit: Limits
    match_args: bool
    revision: int


class Options(StepOptions, total=False):
    id: str
    app: str
    tags: Sequence[str]
    priority: int
    delay: Duration


def checked(options: Mapping[str, Any], allowed: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with lengths of time as seconds."""
    result = dict(options)
    for name, value in options.items():
        if name not in allowed:
            raise TypeError(f"There is no option {name}=. The options are: {', '.join(allowed)}.")
        if name == "retry" and not isinstance(value, Retry):
            raise TypeError(
                f"retry= takes a Retry.\n    wrong: retry={value!r}\n"
                f"    right: retry=torpor.Retry(attempts={value if type(value) is int else 1})"
            )
        if name in ("timeout", "heartbeat") and value is not None:
            result[name] = to_seconds(value)
            if not result[name]:
                raise ValueError(f"{name}={value!r} leaves a step no time. Use None for no limit.")
        elif name == "revision" and (type(value) is not int or value < 1):
            raise ValueError(f"revision={value!r}: it must be a whole number from 1.")
        elif name == "limit":
            result[name] = read_limits(value)
        elif name == "name":
            check_name(value, "A step's name")
        elif name in ("id", "app"):
            check_id(value, f"{name}=")
        elif name in READERS:
            result[name] = READERS[name](value)
    return result


@overload
def step(fn: F, /, **options: Unpack[StepOptions]) -> F: ...
@overload
def step(**options: Unpack[StepOptions]) -> Callable[[F], F]: ...
def step(fn: Any = None, /, **options: Any) -> Any:
    """Set a function's default options as a step. It stays callable as before.

    Args:
        fn: A `def` or an `async def`.
        **options: Any of these, which `ctx.options` overrides for one call.
            name: What the journal knows the step by. The default is the function's name.
            retry: A `Retry`.
            timeout: How long one attempt may take.
            heartbeat: How long an attempt may go without calling `current_step().heartbeat()`.
            at_most_once: Never run it again, even after a crash.
            limit: A `Limit`, or a list of them. Each attempt waits for a place.
            match_args: False gives a replay the recorded result, whatever the arguments.
            revision: Calls that finished under a lower one keep their results, whatever their
                arguments now are. The default is 1.

    Returns:
        A function that does what `fn` does, or a decorator if `fn` was left out.

    Raises:
        TypeError: There is no such option, or `retry` is not a `Retry`.
        ValueError: A time limit is zero, or `revision` is less than 1.
        BadInput: The name or a length of time is not valid, or a limit's key names no parameter.
    """
    defaults = checked(options, StepOptions.__annotations__)
    if fn is None:
        return functools.partial(step, **options)
    if not callable(fn):
        raise TypeError(f"step() takes its options by name, such as @step(name={fn!r}).")
    check_keys(defaults.get("limit", ()), fn)

    # A wrapper, so that one function can be given different options in different places.
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await fn(*args, **kwargs)

    def plain(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    wrapper: Any = functools.wraps(fn)(awaiting if inspect.iscoroutinefunction(fn) else plain)
    wrapper.__torpor_step__ = {**options_of(fn), **defaults}
    return wrapper


def options_of(fn: object) -> dict[str, Any]:
    return getattr(fn, "__torpor_step__", {})


class Step(Protocol):
    """The attempt that is running, as `current_step()` and a middleware get it."""

    @property
    def run_id(self) -> str:
        """The id of the run that the step is part of."""

    @property
    def name(self) -> str:
        """The step's name in the journal."""

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments that this attempt is called with."""

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments that this attempt is called with."""

    @property
    def attempt(self) -> int:
        """Which attempt this is, from 1."""

    @property
    def key(self) -> str:
        """An idempotency key: the same on every attempt, and different for every call."""

    @property
    def state(self) -> Any:
        """What the app's lifespan yielded in this process. None if the app has no lifespan."""

    @property
    def progress(self) -> Any:
        """The last progress given to `heartbeat`, by this attempt or an earlier one."""

    @property
    def cancelled(self) -> bool:
        """Whether its result is no longer wanted. A long `def` step can look, and return early."""

    def heartbeat(self, progress: Any = None) -> None:
        """Show that the attempt is alive, and save how far it has come.

        Args:
            progress: A value for a later attempt to go on from. None leaves the last one.

        Raises:
            Unserializable: `progress` cannot be stored.
        """

    def emit(self, value: Any) -> None:
        """Add an item to the run's stream. It is readable by the time that this attempt has ended.

        Args:
            value: Any value that can be stored.

        Raises:
            Unserializable: It cannot be.
            StreamFull: This attempt has emitted 1,000,000 items, or 64 MiB.
        """


Middleware = Callable[[Step, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""What `App.middleware` takes: it is given the attempt, and a function that runs it."""


running_step: ContextVar[Step | None] = ContextVar("torpor_step", default=None)


def current_step() -> Step:
    """Find the attempt that is running, from inside a step.

    Returns:
        The attempt, with its idempotency `key`, its number and its `heartbeat`.

    Raises:
        TorporError: No step is running here.
    """
    attempt = running_step.get()
    if attempt is None:
        raise TorporError("current_step() works only inside a function that ctx.run() is running.")
    return attempt
