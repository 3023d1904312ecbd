"""The methods by which a `Context` talks: signals, answers, events, progress and the stream."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import (
    Any,
    Generic,
    TypeVar,
    overload,
)

from torpor.interpreter.hooks import unwatched
from torpor.model.duration import Duration, to_seconds
from torpor.model.names import check_name
from torpor.model.times import to_datetime
from torpor.model.values import encode
from torpor.workflow.calls import Call
from torpor.workflow.context_base import ContextBase, Pending
from torpor.workflow.inputs import checkable, unpack

T = TypeVar("T")


@dataclass(frozen=True)
class Signal(Generic[T]):
    """A message that `ctx.wait_for_signal` took, or an event that `ctx.wait_for_event` got.

    Attributes:
        payload: What was sent, as the type that the wait asked for.
        sent_at: When it was sent, in UTC.
    """

    payload: T
    sent_at: datetime


@dataclass(frozen=True)
class Question(Signal[T]):
    """A signal from `Run.ask`, whose sender waits for `ctx.reply`.

    Attributes:
        name: The signal's name.
        address: Where its answer goes.
    """

    name: str
    address: str


# Stored runs name these classes by that module, which also offers them.
Signal.__module__ = Question.__module__ = "torpor.workflow.context"


class MessageMethods(ContextBase):
    """A part of `Context`."""

    @overload
    def wait_for_signal(
        self, name: str, as_type: type[T], *, timeout: None = None
    ) -> Pending[Signal[T]]: ...
    @overload
    def wait_for_signal(
        self, name: str, as_type: type[T], *, timeout: Duration | None
    ) -> Pending[Signal[T] | None]: ...
    @overload
    def wait_for_signal(
        self, name: str, as_type: Any = ..., *, timeout: None = None
    ) -> Pending[Signal[Any]]: ...
    @overload
    def wait_for_signal(
        self, name: str, as_type: Any = ..., *, timeout: Duration | None
    ) -> Pending[Signal[Any] | None]: ...
    def wait_for_signal(
        self, name: str, as_type: Any = Any, *, timeout: Duration | None = None
    ) -> Pending[Signal[Any] | None]:
        """Take the oldest unread signal of a name, and wait for one if there is none.

        Args:
            name: The signal's name, matched exactly.
            as_type: What its payload is converted to. One that does not fit is rejected, and the
                wait goes on.
            timeout: How long to wait, or None for no limit.

        Returns:
            The signal, or None at the timeout.

        Raises:
            BadInput: The name is not a valid one.
        """
        site = self._enter("ctx.wait_for_signal")
        _check_type("ctx.wait_for_signal", as_type)

        def read(value: Any) -> Signal[Any]:
            _, sent_at, payload, *question = value
            if question:
                return Question(unpack(payload, as_type), to_datetime(sent_at), name, *question)
            return Signal(unpack(payload, as_type), to_datetime(sent_at))

        call = Call("signal", check_name(name, "A signal's name"), site, work=as_type, read=read)
        waiting = self._wait(call, None if timeout is None else to_seconds(timeout))
        return self._pending(waiting, "ctx.wait_for_signal", site)

    def send_signal(self, run_id: str, name: str, payload: Any = None) -> Pending[None]:
        """Send a signal to another run, exactly once.

        Args:
            run_id: The run to send it to.
            name: The signal's name.
            payload: Any value that can be stored.

        Raises:
            RunNotFound: No run has that id.
            RunFinished: That run has ended.
            InboxFull: That run has too many unread signals.
            Unserializable: The payload cannot be stored.
        """
        site = self._enter("ctx.send_signal")
        call = unwatched(self._runtime.builder.send, site, self._options, run_id, name, payload)
        return self._pending(self._issue(call), "ctx.send_signal", site)

    def reply(self, signal: Signal[Any], value: Any = None) -> None:
        """Answer a signal that came from `Run.ask`. For any other signal it does nothing.

        The asker gets the answer once this turn is recorded. The first answer stands.

        Args:
            signal: What `wait_for_signal` gave.
            value: Any value that can be stored, or an exception to raise to the asker.

        Raises:
            TypeError: The first argument is not a signal.
            Unserializable: The value cannot be stored.
        """
        self._enter("ctx.reply", must_await=False)
        if not isinstance(signal, Signal):
            raise TypeError(
                f"ctx.reply() takes the signal first, and got {signal!r:.80}.\n"
                "    right: ctx.reply(await ctx.wait_for_signal(name), value)"
            )
        if not isinstance(signal, Question):
            return
        # A file of workflows does without these.
        from torpor.model.failures import encode_error
        from torpor.model.journal import Answered

        if isinstance(value, BaseException):
            answer = Answered(signal.address, signal.name, "error", unwatched(encode_error, value))
        else:
            encoded = unwatched(encode, value, f"The answer to {signal.name}")
            answer = Answered(signal.address, signal.name, "ok", encoded)
        self._runtime.reply(answer)

    def publish(self, name: str, payload: Any = None, *, keep: Duration = "30d") -> Pending[bool]:
        """State a fact once, for whichever runs of this app wait for it.

        Args:
            name: The event's name, such as "paid:42".
            payload: Any value that can be stored.
            keep: For how long later waits get it too. After that the name is new again.

        Returns:
            True if it is new. If not, the first payload stands.

        Raises:
            BadInput: The name is not a valid one, or `keep` is not a length of time.
            Unserializable: The payload cannot be stored.
        """
        site = self._enter("ctx.publish")
        call = unwatched(self._runtime.builder.publish, site, self._options, name, payload, keep)
        return self._pending(self._issue(call), "ctx.publish", site)

    @overload
    def wait_for_event(
        self, name: str, as_type: type[T], *, timeout: None = None
    ) -> Pending[Signal[T]]: ...
    @overload
    def wait_for_event(
        self, name: str, as_type: type[T], *, timeout: Duration | None
    ) -> Pending[Signal[T] | None]: ...
    @overload
    def wait_for_event(
        self, name: str, as_type: Any = ..., *, timeout: None = None
    ) -> Pending[Signal[Any]]: ...
    @overload
    def wait_for_event(
        self, name: str, as_type: Any = ..., *, timeout: Duration | None
    ) -> Pending[Signal[Any] | None]: ...
    def wait_for_event(
        self, name: str, as_type: Any = Any, *, timeout: Duration | None = None
    ) -> Pending[Signal[Any] | None]:
        """Get an event of this app, and wait for it if it has not been published.

        Args:
            name: The event's name, matched exactly.
            as_type: What its payload is converted to.
            timeout: How long to wait, or None for no limit.

        Returns:
            The event, or None at the timeout.

        Raises:
            BadInput: The name is not a valid one, or the payload does not fit.
        """
        site = self._enter("ctx.wait_for_event")
        _check_type("ctx.wait_for_event", as_type)
        check_name(name, "An event's name")

        def read(value: Any) -> Signal[Any]:
            published_at, payload = value
            return Signal(unpack(payload, as_type), to_datetime(published_at))

        call = Call("event", name, site, work=as_type, read=read, target=name)
        waiting = self._wait(call, None if timeout is None else to_seconds(timeout))
        return self._pending(waiting, "ctx.wait_for_event", site)

    def report(self, value: Any) -> None:
        """Set what `info().progress` shows.

        Args:
            value: Any value that can be stored.

        Raises:
            Unserializable: It cannot be.
        """
        self._enter("ctx.report", must_await=False)
        self._runtime.report(unwatched(encode, value, "The value given to ctx.report()"))

    def emit(self, value: Any) -> None:
        """Add an item to the run's stream, once, however often the code is replayed.

        Args:
            value: Any value that can be stored.

        Raises:
            Unserializable: It cannot be.
            StreamFull: The body has emitted 1,000,000 items, or 64 MiB, since the last restart.
        """
        self._enter("ctx.emit", must_await=False)
        unwatched(self._runtime.emit, value)


def _check_type(method: str, as_type: Any) -> None:
    """Raises `TypeError` for what is no payload's type, such as a timeout given by position."""
    if isinstance(as_type, str | int | float | timedelta):
        raise TypeError(
            f"{method}() takes the payload's type after the name, and got {as_type!r}.\n"
            f"    right: await {method}(name, bool, timeout=...)"
        )
    checkable(as_type)
