"""`s3://BUCKET/PREFIX`: blobs in S3."""

from collections.abc import Sequence
from typing import Any

from torpor.model.errors import StoreError
from torpor_aws.services import NoSuchObject, Services

_DELETED_AT_ONCE = 1000


class S3Bucket:
    """A `Bucket`. It finds its region and credentials as every AWS client does."""

    def __init__(self, name: str, prefix: str) -> None:
        self._name = name
        self._prefix = prefix
        self._services = Services()

    async def put(self, name: str, content: bytes) -> None:
        await self._call("PutObject", Key=self._prefix + name, Body=content)

    async def get(self, name: str) -> bytes | None:
        try:
            reply = await self._call("GetObject", Key=self._prefix + name)
        except NoSuchObject:
            return None
        content: bytes = reply["Body"]
        return content

    async def names(self, folder: str) -> list[str]:
        names: list[str] = []
        where = {"Prefix": f"{self._prefix}{folder}/"}
        while True:
            reply = await self._call("ListObjectsV2", **where)
            names += (item["Key"].removeprefix(self._prefix) for item in reply.get("Contents", []))
            if not reply.get("IsTruncated"):
                return names
            where["ContinuationToken"] = reply["NextContinuationToken"]

    async def delete(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _DELETED_AT_ONCE):
            keys = [{"Key": self._prefix + name} for name in names[start:][:_DELETED_AT_ONCE]]
            reply = await self._call("DeleteObjects", Delete={"Objects": keys, "Quiet": True})
            for refusal in reply.get("Errors", []):
                raise StoreError(
                    f"AWS did not delete s3://{self._name}/{refusal['Key']} ({refusal['Code']}). "
                    "The caller needs s3:DeleteObject on it."
                )

    async def _call(self, operation: str, **parameters: Any) -> Any:
        on = f"the bucket {self._name}"
        return await self._services.call("s3", operation, on, Bucket=self._name, **parameters)
