"""Signing requests to a Lambda Function URL with the caller's AWS credentials (SigV4)."""

import asyncio
import re
import threading
from collections.abc import AsyncGenerator, Generator
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import httpx

from torpor.model.errors import BadInput, StoreError
from torpor.model.plugins import how_to_install
from torpor_aws.services import SIGN_IN
from torpor_http.remote import Unauthorized

_HOST = re.compile(r"[a-z0-9]+\.lambda-url\.([a-z0-9-]+)\.on\.aws")


def signer_for(url: str) -> httpx.Auth | None:
    """The entry point: a signer for a Lambda Function URL, and None for any other."""
    match = _HOST.fullmatch(httpx.URL(url.strip()).host)
    return SigV4(match[1]) if match else None


class SigV4(httpx.Auth):
    """Signs with the default AWS credentials. Raises `BadInput` if botocore is missing."""

    def __init__(self, region: str) -> None:
        try:
            import botocore.session
        except ModuleNotFoundError:
            raise BadInput(
                "A Lambda Function URL needs a token, or else boto3 to sign for it. "
                f"{how_to_install('aws')}"
            ) from None
        self._region = region
        self._session = botocore.session.Session()
        self._finding = threading.Lock()

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, Any, None]:
        request.read()
        _explain_denial((yield self._sign(request)))

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, Any]:
        await request.aread()
        # Finding or refreshing credentials can run a program or make a request.
        _explain_denial((yield await asyncio.to_thread(self._sign, request)))

    def _sign(self, request: httpx.Request) -> httpx.Request:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        if query := request.url.query:
            # botocore signs a query as it stands, and AWS checks it with spaces as %20.
            pairs = parse_qsl(query.decode(), keep_blank_values=True)
            request.url = request.url.copy_with(query=urlencode(pairs, quote_via=quote).encode())
        signed = AWSRequest(request.method, str(request.url), data=request.content)
        SigV4Auth(self._credentials(), "lambda", self._region).add_auth(signed)
        request.headers.update(dict(signed.headers))
        return request

    def _credentials(self) -> Any:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            with self._finding:
                if found := self._session.get_credentials():
                    return found.get_frozen_credentials()
            why = "there are none"
        except (BotoCoreError, ClientError) as error:
            why = str(error)
        raise StoreError(
            f"A Lambda Function URL needs AWS credentials, and {why}. {SIGN_IN} "
            "For a function that takes a token, set TORPOR_TOKEN."
        )


def _explain_denial(reply: httpx.Response) -> None:
    """Torpor answers 403 only to a read-only token, so this one is Lambda's."""
    if reply.status_code == 403:
        raise Unauthorized(
            f"Lambda does not let these AWS credentials call {reply.request.url.host} (403). They "
            "need both lambda:InvokeFunctionUrl and lambda:InvokeFunction: attach the stack's "
            f"CallerPolicy. Or they are out of date. {SIGN_IN}"
        )
