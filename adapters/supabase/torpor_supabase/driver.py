"""The Postgres store's `Driver` over postgres.js. Its other half is js/database.js."""

import asyncio
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from torpor.model.errors import StoreError
from torpor_sql.postgres.driver import explain
from torpor_sql.postgres.url import tidy_url

_TIMEOUT = 30
_TRUST = (
    "Download the certificate from the database's settings, put it beside the entry file, deploy "
    "again, and set the secret PGSSLROOTCERT to the file's name."
)


class JsDriver:
    """Connects at its first statement.

    Args:
        runtime: The object that js/index.js makes.
        url: A Postgres URL. Its `sslmode` and `sslrootcert` may also come from libpq's variables.

    Raises:
        BadInput: The URL cannot be read.
        StoreError: The file that `sslrootcert` names cannot be read.
    """

    def __init__(self, runtime: Any, url: str) -> None:
        address, _, query = tidy_url(url).partition("?")
        options = dict(parse_qsl(query))
        root = options.pop("sslrootcert", os.environ.get("PGSSLROOTCERT", "")).strip()
        default_mode = os.environ.get("PGSSLMODE") or ("verify-full" if root else "disable")
        mode = options.pop("sslmode", default_mode)
        plain_url = f"{address}?{urlencode(options, quote_via=quote)}"
        self._database = runtime.connect(plain_url, mode, _read_certificate(root))

    async def fetch(self, sql: str, params: Sequence[str | None]) -> list[str | None]:
        try:
            async with asyncio.timeout(_TIMEOUT):
                reply = json.loads(await self._database.fetch(sql, json.dumps(params)))
        except TimeoutError:
            raise explain(None, f"no answer for {_TIMEOUT} s") from None
        if "rows" not in reply:
            message = str(reply.get("message"))
            if "UnknownIssuer" in message:
                raise StoreError(f"Postgres's certificate is not trusted ({message}). {_TRUST}")
            raise explain(reply["sqlstate"], message)
        rows: list[str | None] = reply["rows"]
        return rows

    async def close(self) -> None:
        await self._database.close()


def insist_on_tls(url: str) -> str:
    """`SUPABASE_DB_URL` without a `sslmode=prefer`, if the host is one of Supabase's.

    That mode falls back on plain text. The user did not choose it, and cannot edit the URL.
    """
    strict = re.sub(r"(?<=[?&])sslmode=prefer(&|$)", "", url)
    return strict if "sslmode=" in tidy_url(strict) else url


def _read_certificate(path: str) -> str:
    if path in ("", "system"):
        return ""
    try:
        return Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError):
        raise StoreError(
            f"Cannot read the certificate {path}. Put it beside the entry file, and build again."
        ) from None
