"""The client for `def` code: the same calls, run on an event loop in a thread of its own.

No call is written twice. `_blocking` makes a blocking method of an asynchronous one, with the same
parameters, types and docstring: it hands the call to the `Portal`, and waits.
"""

import asyncio
import concurrent.futures
import copy
import functools
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from torpor.client.client import Client
from torpor.client.connecting import open_backend
from torpor.client.run import STREAM_WAIT, Run, Runs, decoded
from torpor.model.duration import Duration
from torpor.model.errors import BadInput
from torpor.model.views import StreamItem, StreamPage
from torpor.workflow.context import Workflow

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Portal:
    """An event loop in a thread. Other threads wait for what they hand to it."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="torpor-client", daemon=True)
        self._is_closed = False
        self._thread.start()

    def wait(self, awaitable: Awaitable[T]) -> T:
        """Run it on the loop, and give its result. Raises `RuntimeError` if the loop cannot."""

        async def wait() -> T:
            return await awaitable

        obstacle = self._obstacle()
        if obstacle:
            getattr(awaitable, "close", lambda: None)()  # Or Python warns that it was not awaited.
            raise RuntimeError(f"This blocking client {obstacle}.")
        future = asyncio.run_coroutine_threadsafe(wait(), self._loop)
        try:
            if self._is_closed:  # Since the check above. The loop may never look at the future.
                future.cancel()
            return future.result()
        except concurrent.futures.CancelledError:
            if self._is_closed:
                raise RuntimeError("This blocking client is closed.") from None
            raise
        finally:
            future.cancel()  # After Ctrl-C, it must not go on unseen.

    def close(self, last: Callable[[], Awaitable[None]] | None = None, wait: bool = True) -> None:
        """Stop the loop, after it has run `last`. With `wait`, return only once it has stopped."""

        async def finish() -> None:
            try:
                if last is not None:
                    await last()
            finally:
                self._is_closed = True
                # What was handed over before now becomes a task, which the runner will cancel.
                self._loop.call_soon(self._loop.stop)

        asyncio.run_coroutine_threadsafe(finish(), self._loop)
        if wait and threading.current_thread() is not self._thread:
            self._thread.join()

    def _obstacle(self) -> str | None:
        if self._is_closed or self._loop.is_closed():
            return "is closed"
        if not self._thread.is_alive():
            return "was made before a fork. Call connect_sync() in each process"
        if threading.current_thread() is self._thread:
            return "cannot be used in an async step"
        return None

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            self._loop.run_forever()


@overload
def _blocking(
    method: Callable[Concatenate[Any, P], Runs],
) -> Callable[Concatenate[Any, P], list["SyncRun[Any]"]]: ...
@overload
def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[Run[T]]],
) -> Callable[Concatenate[Any, P], "SyncRun[T]"]: ...
@overload
def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]: ...
def _blocking(method: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    """The blocking form of a method of `Client` or `Run`. A handle that it gives blocks too."""

    @functools.wraps(method)
    def call(self: "SyncClient | SyncRun[Any]", /, *args: Any, **kwargs: Any) -> Any:
        client = self._client if isinstance(self, SyncRun) else self
        awaitable = method(self._inner, *args, **kwargs)
        result = client._portal.wait(awaitable)
        if isinstance(awaitable, Runs):
            return [SyncRun(client, run) for run in result]
        return SyncRun(client, result) if isinstance(result, Run) else result

    return call


def _documented_as(original: object) -> Callable[[F], F]:
    """For a method that `_blocking` cannot make, to share the docstring of its original."""

    def document(method: F) -> F:
        method.__doc__ = original.__doc__
        return method

    return document


class SyncRun(Generic[T]):
    """A handle on a run, with the calls, arguments and errors of `Run`, and no `await`.

    Attributes:
        id: The run's id.
    """

    def __init__(self, client: "SyncClient", inner: Run[T]) -> None:
        self.id = inner.id
        self._client = client
        self._inner = inner

    def __repr__(self) -> str:
        return repr(self._inner)

    @_documented_as(Run.result)
    def result(self, timeout: Duration | None = None) -> T:
        return self._client._portal.wait(self._client._result(self._inner, timeout))

    @_documented_as(Run.ask)
    def ask(
        self, name: str, payload: Any = None, *, timeout: Duration = "30s", key: str | None = None
    ) -> Any:
        return self._client._portal.wait(
            self._client._ask(self._inner, name, payload, timeout, key)
        )

    @_documented_as(Run.stream)
    def stream(self, after: int | None = None) -> Iterator[StreamItem]:
        while True:
            page = self._client._portal.wait(self._client._next_items(self.id, after))
            yield from map(decoded, page.items)
            if page.ended:
                return
            after = page.items[-1].offset if page.items else after

    @_documented_as(Run.fork)
    def fork(self, at: int, id: str | None = None) -> "SyncRun[T]":
        return SyncRun(self._client, self._client._portal.wait(self._inner.fork(at, id)))

    info = _blocking(Run.info)
    history = _blocking(Run.history)
    send_signal = _blocking(Run.send_signal)
    suspend = _blocking(Run.suspend)
    resume = _blocking(Run.resume)
    cancel = _blocking(Run.cancel)
    retry = _blocking(Run.retry)
    delete = _blocking(Run.delete)


class SyncClient:
    """A client with the calls, arguments and errors of `Client`, and no `await`.

    `connect_sync` gives one. Any number of threads may share it.

    Raises:
        RuntimeError: From any call, if the client is closed, or was made before a fork.
    """

    def __init__(self, portal: Portal, inner: Client, close: Callable[[], Awaitable[None]]) -> None:
        self._portal = portal
        self._inner = inner
        self._close = close
        self._finalizer = weakref.finalize(self, portal.close, close, False)
        self._made_from: SyncClient | None = None
        """Keeps alive the client that `options` copied, whose end closes the connections."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, and stop the client's thread. A second call does nothing."""
        if self._finalizer.detach():
            self._portal.close(self._close)

    @_documented_as(Client.options)
    def options(
        self,
        *,
        tags: Sequence[str] | None = None,
        priority: int | None = None,
        delay: Duration | None = None,
        key: str | None = None,
        connection: object = None,
    ) -> Self:
        client = copy.copy(self)
        client._inner = self._inner.options(
            tags=tags, priority=priority, delay=delay, key=key, connection=connection
        )
        transaction = client._inner._transaction
        if transaction is not None and transaction.is_async:
            raise BadInput(
                "connection= is async, and a blocking client would stop its event loop.\n"
                "    right: async with torpor.connect() as client:"
            )
        client._made_from = self._made_from or self
        return client

    @overload
    def start(
        self, id: str | None, workflow: Workflow[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> SyncRun[T]: ...
    @overload
    def start(
        self, id: str | None, workflow: str, /, *args: Any, **kwargs: Any
    ) -> SyncRun[Any]: ...
    @_documented_as(Client.start)
    def start(self, id: str | None, workflow: Any, /, *args: Any, **kwargs: Any) -> SyncRun[Any]:
        return SyncRun(self, self._portal.wait(self._inner.start(id, workflow, *args, **kwargs)))

    @_documented_as(Client.handle)
    def handle(self, id: str) -> SyncRun[Any]:
        return SyncRun(self, self._inner.handle(id))

    @overload
    def signal_with_start(
        self,
        id: str,
        name: str,
        payload: Any,
        workflow: Workflow[P, T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> SyncRun[T]: ...
    @overload
    def signal_with_start(
        self, id: str, name: str, payload: Any, workflow: str, /, *args: Any, **kwargs: Any
    ) -> SyncRun[Any]: ...
    @_documented_as(Client.signal_with_start)
    def signal_with_start(
        self, id: str, name: str, payload: Any, workflow: Any, /, *args: Any, **kwargs: Any
    ) -> SyncRun[Any]:
        sending = self._inner.signal_with_start(id, name, payload, workflow, *args, **kwargs)
        return SyncRun(self, self._portal.wait(sending))

    publish = _blocking(Client.publish)
    get = _blocking(Client.get)
    list = _blocking(Client.list)
    count = _blocking(Client.count)
    schedule = _blocking(Client.schedule)
    unschedule = _blocking(Client.unschedule)
    schedules = _blocking(Client.schedules)
    limits = _blocking(Client.limits)
    resolve = _blocking(Client.resolve)
    reject = _blocking(Client.reject)

    async def _next_items(self, id: str, after: int | None) -> StreamPage:
        """How `SyncRun.stream` waits. A client on a virtual clock moves its clock here."""
        return await self._inner.backend.items(id, after=after, wait=STREAM_WAIT)

    async def _result(self, run: Run[T], timeout: Duration | None) -> T:
        """How `SyncRun.result` waits. A client on a virtual clock moves its clock here."""
        return await run.result(timeout)

    async def _ask(
        self, run: Run[Any], name: str, payload: Any, timeout: Duration, key: str | None
    ) -> Any:
        """How `SyncRun.ask` waits, likewise."""
        return await run.ask(name, payload, timeout=timeout, key=key)


def connect_sync(target: str | None = None, app: str | None = None, **options: Any) -> SyncClient:
    """Open a client for `def` code. Use it in a `with`, or keep it for the life of the process.

    Args:
        target: The URL of a store or of a deployed function, as for `connect`.
        app: If given, workflows are looked for in this app, and only its runs are listed.
        **options: For a function's URL, `token=`. Its default is TORPOR_TOKEN.

    Returns:
        The client.

    Raises:
        BadInput: The target cannot be read, or an option was given for a store.
        StoreError: The store cannot be opened.
    """
    portal = Portal()
    try:
        backend = portal.wait(open_backend(target, **options))
    except BaseException:
        portal.close()
        raise
    return SyncClient(portal, Client(backend, app), backend.close)
