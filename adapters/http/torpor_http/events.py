"""`POST /`: where Pub/Sub or a database's webhook sends an event, for the user's `on_event`.

A ring always goes to `/wake`, so nothing that comes here is taken for one. A sender takes any
success for an acknowledgement, so this succeeds only once the hook has returned.
"""

from collections.abc import Sequence

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from torpor.model.errors import StoreUnavailable
from torpor_http import wire
from torpor_http.api import log
from torpor_http.auth import Authenticator
from torpor_http.exchange import HEADERS, Refusal, problem, read_json, unauthorized
from torpor_http.function import Function


def with_events(
    api: ASGIApp,
    function: Function,
    senders: Sequence[Authenticator],
    credentials: str,
    max_bytes: int = wire.MAX_BODY,
) -> ASGIApp:
    """`api`, with the route for events at its root.

    Args:
        api: Serves every other request.
        function: Has the hook.
        senders: An event needs a yes from one of them.
        credentials: What a sender that is refused is told to send.
        max_bytes: The size of the largest event.
    """

    async def deliver(request: Request) -> None:
        if not any([await admits(request.scope) for admits in senders]):
            raise unauthorized(credentials)
        try:
            event = await read_json(request, max_bytes)
        except Refusal as refusal:
            log.error("An event was refused. %s", refusal.detail)  # Its sender may show nobody.
            raise
        try:
            await function.event(event)
        except Exception:
            log.exception("An event was not taken.")
            # pg_net keeps each reply where other roles can read it, so the cause is left out.
            raise Refusal(500, "on_event= failed or is not set. The log has the cause.") from None

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST" or scope["path"].rstrip("/") != scope["root_path"]:
            await api(scope, receive, send)
            return
        try:
            await deliver(Request(scope, receive))
            response = Response(None, 204, HEADERS)
        except Refusal as refusal:
            response = problem(refusal.status, refusal.detail, headers=refusal.headers)
        except ClientDisconnect:
            response = problem(400, "The body was cut short.")
        except StoreUnavailable as error:
            response = problem(503, str(error))  # The credentials could not be checked.
        await response(scope, receive, send)

    return serve
