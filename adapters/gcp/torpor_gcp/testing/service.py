"""What the stand-in gRPC services share: serving, counting calls, and failing when told to."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar

import grpc


class Refusal(Exception):
    """The error with which a call is answered."""

    def __init__(self, code: str, message: str) -> None:
        """`code` is the name of a gRPC status."""
        super().__init__(message)
        self.code = code


def require(condition: object, message: str, code: str = "INVALID_ARGUMENT") -> None:
    """Raises a `Refusal` unless the condition holds."""
    if not condition:
        raise Refusal(code, message)


class Service:
    """Calls are served one at a time. Any that is not in `METHODS` gets UNIMPLEMENTED."""

    NAME: ClassVar[str]
    METHODS: ClassVar[dict[str, tuple[str, Any, bool]]]
    """For each call: the method that serves it, its request type, and whether it streams."""

    def __init__(self) -> None:
        self.calls = Counter[str]()
        self._lock = threading.RLock()
        self._faults: dict[str, list[tuple[Refusal | None, bool]]] = {}

    def fail(
        self,
        call: str,
        code: str = "UNAVAILABLE",
        message: str = "The service is currently unavailable.",
        *,
        times: int = 1,
        skip: int = 0,
        applied: bool = False,
    ) -> None:
        """Fail the next calls of that name, after `skip`. With `applied`, only replies are lost."""
        if call not in self.METHODS:
            raise ValueError(f"{call!r} is not one of {', '.join(self.METHODS)}.")
        with self._lock:
            self._faults[call] = [(None, False)] * skip
            self._faults[call] += [(Refusal(code, message), applied)] * times

    def handler(self) -> Any:
        """What a gRPC server needs to serve `METHODS`."""
        handlers = {}
        for call, (method, request, streams) in self.METHODS.items():
            kind = "unary_stream" if streams else "unary_unary"
            handlers[call] = getattr(grpc, f"{kind}_rpc_method_handler")(
                self._serving(call, getattr(self, method), streams),
                request.pb().FromString,
                lambda reply: reply.SerializeToString(),
            )
        return grpc.method_handlers_generic_handler(self.NAME, handlers)

    def _serving(self, call: str, method: Callable[[Any], Any], streams: bool) -> Any:
        def serve(request: Any, context: Any) -> Any:
            try:
                with self._lock:
                    self.calls[call] += 1
                    fault, applied = (self._faults.get(call) or [(None, False)]).pop(0)
                    if fault is None:
                        return iter(method(request)) if streams else method(request)
                    if applied:
                        method(request)
                    raise fault
            except Refusal as refusal:
                context.abort(grpc.StatusCode[refusal.code], str(refusal))

        return serve
