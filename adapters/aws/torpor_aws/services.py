"""Calling AWS without blocking the event loop, and saying what a refusal means."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torpor.model.errors import StoreError, StoreUnavailable

_THREADS = 32
_TRANSIENT = {
    "InternalFailure",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestTimeout",
    "Throttling",
    "ThrottlingException",
    "TransactionInProgressException",
    # Reasons for which a transaction is cancelled.
    "ProvisionedThroughputExceeded",
    "ThrottlingError",
}
_CONFLICTS = {"TransactionConflict", "TransactionConflictException"}
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "UnrecognizedClientException",
}
_ABSENT = {
    "AWS.SimpleQueueService.NonExistentQueue",
    "NoSuchBucket",
    "QueueDoesNotExist",
    "ResourceNotFoundException",
}
_PERMISSIONS = {
    "TransactWriteItems": "dynamodb:PutItem and dynamodb:UpdateItem",
    "CreateSchedule": "scheduler:CreateSchedule and iam:PassRole",
    "ListObjectsV2": "s3:ListBucket",
    "DeleteObjects": "s3:DeleteObject",
}
SIGN_IN = "Run `aws sso login` or `aws configure`, or set AWS_PROFILE."


class Refused(Exception):
    """A write's condition was false, or its name was taken. Nothing was changed."""

    def __init__(self, failed: list[bool]) -> None:
        self.failed = failed
        """For each write of a transaction, whether its condition was false."""


class NoSuchObject(Exception):
    """The bucket has no object of that name."""


class Contended(StoreUnavailable):
    """Another transaction had hold of an item. Nothing was changed."""


class Services:
    """The AWS clients of one region. Each is made on first use, as that takes a while."""

    def __init__(self, region: str | None = None, **client_options: Any) -> None:
        # The clients that boto3 hands out are botocore's, and the rest of it is slow to import.
        import botocore.session

        self.session = botocore.session.Session()
        self._region = region or os.environ.get("AWS_REGION") or None
        self._options = client_options
        self._clients: dict[str, Any] = {}
        self._making = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "torpor-aws")

    def client(self, service: str) -> Any:
        """The botocore client of a service, made at its first use."""
        from botocore.config import Config

        with self._making:
            if service not in self._clients:
                # A call must give up well within a lease, so that the core can try it again.
                config = Config(
                    connect_timeout=2,
                    read_timeout=8,
                    retries={"mode": "standard", "total_max_attempts": 3},
                    max_pool_connections=_THREADS,
                )
                if "config" in self._options:
                    config = config.merge(self._options["config"])
                self._clients[service] = self.session.create_client(
                    service, self._region, **self._options | {"config": config}
                )
            return self._clients[service]

    async def call(self, service: str, operation: str, on: str, /, **parameters: Any) -> Any:
        """`on` names the resource, for errors. Raises `Refused`, or a `StoreError`."""
        return await self.in_thread(self._call, service, operation, on, parameters)

    async def in_thread(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function that blocks, on the threads that the clients share."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *args)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for client in [*self._clients.values()]:
            client.close()

    def _call(self, service: str, operation: str, on: str, parameters: dict[str, Any]) -> Any:
        from botocore import exceptions, xform_name

        try:
            reply = getattr(self.client(service), xform_name(operation))(**parameters)
            if operation == "GetObject":
                reply["Body"] = reply["Body"].read()
            return reply
        except exceptions.ClientError as error:
            region = self.client(service).meta.region_name
            raise _explain(error.response, service, operation, f"{on} in {region}") from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.ChecksumError,
            exceptions.FlexibleChecksumError,
            exceptions.IncompleteReadError,
        ) as error:
            raise StoreUnavailable(f"Cannot reach {on}: {error}") from None
        except exceptions.NoRegionError:
            raise StoreError(
                f"No AWS region is set for {on}. Set AWS_REGION, or name it in the store's URL: "
                "dynamodb://TABLE?region=eu-west-1"
            ) from None
        except exceptions.BotoCoreError as error:
            raise StoreError(f"Cannot use {on}: {error}. {SIGN_IN}") from None


def _explain(reply: dict[str, Any], service: str, operation: str, on: str) -> Exception:
    code = reply["Error"].get("Code", "")
    said = reply["Error"].get("Message", "")
    reasons = [reason.get("Code") for reason in reply.get("CancellationReasons", [])]
    if code in ("ConditionalCheckFailedException", "ConflictException"):
        return Refused([True])
    if code == "NoSuchKey":
        return NoSuchObject()
    if "ConditionalCheckFailed" in reasons:
        return Refused([reason == "ConditionalCheckFailed" for reason in reasons])
    if _CONFLICTS & {code, *reasons}:
        return Contended(f"Writes to an item of {on} got in each other's way.")
    if _TRANSIENT & {code, *reasons} or reply["ResponseMetadata"]["HTTPStatusCode"] >= 500:
        return StoreUnavailable(f"AWS cannot serve {on} just now ({code}): {said}")
    if code in ("AccessDenied", "AccessDeniedException"):
        needed = _PERMISSIONS.get(operation, f"{service}:{operation}")
        fix = f"Allow the caller {needed} on it, as infra/aws/template.yaml does."
        return StoreError(f"Access to {on} is denied. {fix} AWS said: {said}")
    if operation == "Query" and "index" in said.partition(":")[0].lower():
        return StoreError(
            f"An index of {on} is missing, or is still being built. Deploy "
            f"infra/aws/template.yaml, and wait until each index is active. AWS said: {said}"
        )
    if code in _ABSENT:
        return StoreError(
            f"AWS does not have {on}. Check the name, the region and the account, or deploy "
            f"infra/aws/template.yaml. AWS said: {said}"
        )
    if code in _BAD_CREDENTIALS:
        return StoreError(f"AWS does not accept these credentials. {SIGN_IN} AWS said: {said}")
    return StoreError(f"AWS refused {operation} on {on} ({code}): {said}")
