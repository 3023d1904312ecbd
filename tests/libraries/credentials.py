"""The credentials that the tests send. Each holds the same mark, so one search finds any."""

import base64
import contextlib
import re

MARK = "s3cr3t"
KEY = f"sk-{MARK}-key"
PASSWORD = f"{MARK}-password"
SET_COOKIE = f"{MARK}-from-server"
QUERY = f"api_key={MARK}-in-query&unusual={MARK}-too"
HEADERS = {
    "Authorization": f"Bearer {MARK}-token",
    "Cookie": f"session={MARK}-cookie",
    "X-Api-Key": KEY,
    "X-Shop": f"{MARK}-under-any-name",
}


def assert_no_credential(stored):
    """Bytes are stored in base64, and so is a password in a header."""
    assert MARK.encode() not in stored, re.findall(rb".{0,200}%s.{0,20}" % MARK.encode(), stored)
    for text in re.findall(rb"[A-Za-z0-9+/]{16,}=*", stored):
        with contextlib.suppress(ValueError):
            assert_no_credential(base64.b64decode(text))
