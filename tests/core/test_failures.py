"""Exceptions, stored and rebuilt."""

import asyncio
import functools
import json
import subprocess
import sys
from collections import OrderedDict
from decimal import Decimal
from enum import Enum
from http import HTTPStatus
from ipaddress import IPv4Address

import httpx
import pytest
from pydantic import BaseModel, HttpUrl, SecretStr, ValidationError, field_validator

from torpor import Unserializable
from torpor.model.duration import to_seconds
from torpor.model.failures import decode_error, describe_error, encode_error, error_traceback
from torpor.model.values import MAX_BYTES, size_of


class CardDeclined(Exception):
    def __init__(self, code, amount):
        super().__init__(f"declined with {code}")
        self.code = code
        self.amount = amount


class Picky(Exception):
    __slots__ = ("level",)

    def __new__(cls, *, level):
        return super().__new__(cls)

    def __init__(self, *, level):
        self.level = level

    def __str__(self):
        return f"level {self.level}"


class NeedsConnection(Exception):
    def __str__(self):
        return f"lost {self.connection.name}"


def caught(fn, *args, **kwargs):
    with pytest.raises(BaseException) as info:
        fn(*args, **kwargs)
    return info.value


def throw(exc):
    raise exc


def again(exc):
    return decode_error(json.loads(json.dumps(encode_error(exc), allow_nan=False)))


@pytest.mark.parametrize(
    ("exc", "attributes"),
    [
        (CardDeclined(51, Decimal("9.90")), "code amount"),
        (Picky(level=None), "level"),
        (KeyError(("a", 1)), ""),
        (ValueError("\0\ud800"), ""),
        (TimeoutError(), "errno"),
        (OSError(18, "cross-device", "a", None, "b"), "errno strerror filename filename2"),
        (FileNotFoundError(2, "missing"), "errno filename"),
        (caught(b"a\xff".decode), "encoding object start end reason"),
        (caught("é".encode, "ascii"), "object start"),
        (caught(json.loads, "{"), "pos doc"),
        (caught(compile, "a b", "f.py", "exec"), "lineno filename"),
        (caught(__import__, "no_such_module"), "name"),
        (subprocess.CalledProcessError(1, ["ls"], b"out"), "returncode cmd stdout"),
        (SystemExit(3), "code"),
        (StopIteration(3), "value"),
        (asyncio.CancelledError("why"), ""),
    ],
    ids=lambda value: type(value).__name__,
)
def test_exception_keeps_its_class_text_arguments_and_attributes(exc, attributes):
    back = again(again(exc))
    assert (type(back), back.args, str(back)) == (type(exc), exc.args, str(exc))
    for name in attributes.split():
        assert getattr(back, name) == getattr(exc, name)


def test_class_made_at_run_time_is_its_nearest_base_and_keeps_its_name_for_display():
    made = type("Throttled", (CardDeclined,), {})
    back = again(made(1, 2))
    assert (type(back), back.code) == (CardDeclined, 1)
    assert describe_error(encode_error(back)) == "Throttled: declined with 1"


def test_class_that_was_removed_is_its_nearest_base(monkeypatch):
    data = encode_error(Picky(level=3))
    monkeypatch.delattr(sys.modules[__name__], "Picky")
    assert repr(decode_error(data)) == "Exception('level 3')"


def test_only_exceptions_are_built():
    data = {"classes": ["subprocess:Popen", "os:system", "builtins:KeyError"], "args": ["x"]}
    assert type(decode_error(data | {"name": "KeyError"})) is KeyError


class Connection:
    def __repr__(self):
        return "Connection(dsn='hunter2')"


@pytest.mark.parametrize(
    "use",
    [lambda it: it.name, lambda it: getattr(it, "name", None), bool, list, lambda it: it == 1],
)
def test_what_cannot_be_stored_says_so_when_it_is_used(use):
    back = again(again(CardDeclined(51, Connection())))
    assert str(back.amount) == "<Connection that was not stored>"
    with pytest.raises(Unserializable, match=r"Connection in CardDeclined\.amount was not stored"):
        use(back.amount)


@pytest.mark.parametrize(
    "make",
    [
        ValueError,
        lambda it: KeyError("failed", [it]),
        lambda it: CardDeclined(it, 1),
        lambda it: ExceptionGroup("some", [ValueError({"on": it})]),
        lambda it: RuntimeError(ValueError(it)),
    ],
)
def test_repr_of_an_object_is_stored_nowhere(make):
    data = encode_error(caught(throw, make(Connection())))
    assert "hunter2" not in json.dumps(data)
    assert str(decode_error(data)) == data["message"]


def test_argument_that_has_a_text_of_its_own_is_still_the_message():
    back = again(again(ValueError(IPv4Address("10.0.0.1"))))
    assert (type(back), str(back)) == (ValueError, "10.0.0.1")


def test_dict_keeps_the_parts_that_can_be_stored():
    class Link(BaseModel):
        url: HttpUrl

    details = {"n": 1, "on": Connection(), "in": OrderedDict(a=[2, Connection()])}
    details |= {"self": details, "huge": [0] * 1_000_000, "status": HTTPStatus.GONE}
    back = again(CardDeclined(details, Link(url="https://example.com")))
    assert (back.code["n"], back.code["in"]["a"][0], back.code["status"]) == (1, 2, HTTPStatus.GONE)
    assert back.amount == {"url": "https://example.com/"}
    for name in ("on", "self", "huge"):
        with pytest.raises(Unserializable):
            len(back.code[name])


def test_long_text_keeps_its_start_and_says_that_it_was_cut():
    back = again(CardDeclined(1, "x" * 3_000_000))
    assert back.amount == "x" * 128_000 + "\n[2,872,000 more characters were not stored]"


def test_cause_and_nested_exceptions_come_back_as_exceptions():
    root = CardDeclined(51, 2)
    exc = RuntimeError(KeyError("k"))
    exc.__cause__ = OSError(5, "io")
    exc.__cause__.__cause__ = root
    exc.errors = {"card": [root]}
    root.__cause__ = exc
    back = again(again(exc))
    assert back.__cause__.errno == 5
    assert back.__cause__.__cause__.code == back.errors["card"][0].code == 51
    assert type(back.args[0]) is KeyError


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach postgresql://shop:hunter22@db/shop",
        "GET /v1/charges?page=2&api_key=hunter22 failed",
        "sent {'Authorization': 'Digest user=\"a\", response=\"hunter22\"'}",
        'sent {"x-api-key":"hunter22"}',
        "sent [(b'cookie', b'a=1; session=hunter22')]",
        "GET / HTTP/1.1\r\nAuthorization: Basic hunter22\r\nHost: a",
        "Set-Cookie: session=hunter22; Path=/",
        "x-amz-security-token:hunter22",
        "Client(api_key='hunter22')",
        "refused Bearer hunter22",
        "Invalid header value b'hunter22\\n'",
    ],
)
def test_text_loses_what_looks_like_a_credential(text):
    exc = ValueError(text)
    exc.add_note(text)
    exc.__context__ = KeyError(text.encode())
    exc.details = {"log": [text]}
    assert "hunter22" not in json.dumps(encode_error(caught(throw, exc)))


@pytest.mark.parametrize(
    "held",
    [
        {"headers": {"X-Shop-Signature": "hunter22"}},
        {"sent": [("Authorization", "hunter22")]},
        {"kwargs": {"cookies": {"session": "hunter22"}}},
        {"auth": ("shop", "hunter22")},
        {"_api_key": "hunter22"},
        {"setting": SecretStr("hunter22")},
    ],
)
def test_attribute_that_is_named_as_a_credential_is_not_stored(held):
    exc = ValueError(f"failed with {held}")
    vars(exc).update(held)
    assert "hunter22" not in json.dumps(encode_error(exc))


@pytest.mark.parametrize(
    "value",
    [
        "Card authorization: declined by the issuer. Bearer authentication is needed.",
        "See https://example.com/docs?page=2&code=SAVE10, or mail a@example.com",
        {"password": ["too short"], "missing": ["api_key", "name"], "token": "tok_visa"},
        {"authorization": {"id": 7}, "client_secret": "pi_123456", "sort-key": "abcdefgh"},
        {"headers": {"Idempotency-Key": "abcdefgh", "x-ratelimit-remaining-tokens": "100000"}},
    ],
)
def test_data_that_only_sounds_secret_is_kept(value):
    assert again(CardDeclined(1, value)).amount == value


def test_exception_that_format_1_stored_is_delivered_as_it_was_then():
    data = {
        "name": "CardDeclined",
        "classes": [f"{__name__}:CardDeclined", "builtins:Exception", "builtins:BaseException"],
        "message": "declined with range(0, 3)",
        "args": ["declined with range(0, 3)"],
        "attributes": {"code": "range(0, 3)", "amount": "https://me:pw@example.com/?key=abcdefg"},
    }
    back = decode_error(data)
    assert (type(back), back.__cause__) == (CardDeclined, None)
    assert vars(back) == data["attributes"]

    data = {
        "name": "HTTPStatusError",
        "classes": ["httpx:HTTPStatusError", "httpx:HTTPError", "builtins:Exception"],
        "message": "slow down",
        "args": ["slow down"],
        "attributes": {"response": "<Response [429 Too Many Requests]>"},
        "httpx": {
            "method": "GET",
            "url": "https://example.com/a",
            "status": 429,
            "headers": {"retry-after": "3"},
            "body": {"$": "bytes", "v": "e30="},
        },
    }
    back = decode_error(data)
    assert (back.response.status_code, back.response.json()) == (429, {})
    assert back.request.headers == {"host": "example.com"}
    assert back.response.history == []


def test_text_survives_the_loss_of_what_it_was_made_from():
    exc = NeedsConnection()
    assert "unprintable" in describe_error(encode_error(exc))
    exc.connection = type("Connection", (), {"name": "db"})()
    back = again(again(exc))
    assert isinstance(back, NeedsConnection)
    assert str(back) == "lost db"


@pytest.mark.parametrize(
    "make",
    [
        lambda: ValueError(*["\0" * 30_000] * 200),
        lambda: caught((b"a" * 3_000_000 + b"\xff").decode),
        lambda: CardDeclined(1, functools.reduce(lambda inner, _: [inner] * 1000, range(10), 0)),
        lambda: functools.reduce(lambda inner, _: CardDeclined(1, [inner] * 3), range(12), None),
        lambda: ExceptionGroup("many", [ValueError("x" * 20_000)] * 3000 + [KeyError(1)]),
    ],
)
def test_stored_exception_is_bounded(make):
    exc = make()
    data = encode_error(exc)
    assert size_of(data) < MAX_BYTES
    assert len(describe_error(data)) <= 2000
    back = decode_error(data)
    assert type(back) is type(exc)
    assert str(back)
    assert {*map(type, getattr(back, "exceptions", ()))} == {
        *map(type, getattr(exc, "exceptions", ()))
    }


def test_group_keeps_its_members():
    group = ExceptionGroup("both", [CardDeclined(1, 2), ExceptionGroup("inner", [KeyError("k")])])
    back = again(group)
    assert (type(back), str(back)) == (ExceptionGroup, str(group))
    assert back.subgroup(CardDeclined).exceptions[0].code == 1
    assert back.exceptions[1].exceptions[0].args == ("k",)
    assert "CardDeclined: declined with 1" in describe_error(encode_error(group))


def test_traceback_is_a_note_without_torpors_frames():
    exc = caught(to_seconds, "soon")
    exc.__cause__ = caught(throw, KeyError("root"))
    exc.add_note("mine")
    mine, note = again(exc).__notes__
    assert mine == "mine"
    assert "in caught" in note
    assert "KeyError: 'root'" in note
    assert "duration.py" not in note


def test_traceback_is_not_repeated_as_an_error_passes_up():
    exc = caught(throw, CardDeclined(1, 2))
    for _ in range(5):
        exc = caught(throw, again(exc))
    assert len(exc.__notes__) == 1
    assert error_traceback(encode_error(exc)).count("declined with 1") == 1


def test_validation_error_keeps_its_details():
    class Order(BaseModel):
        count: int
        sku: str

        @field_validator("sku")
        @classmethod
        def known(cls, sku):
            raise ValueError("no such {sku}")

    exc = caught(Order, count="x", sku="a")
    back = again(exc)
    assert (type(back), str(back)) == (ValidationError, str(exc))
    assert [e["loc"] for e in back.errors()] == [("count",), ("sku",)]


@pytest.mark.parametrize(
    "given", [b"\xff", "\ud800", "é" * 100_000], ids=["binary", "surrogate", "large"]
)
def test_validation_error_keeps_its_class_when_its_input_cannot_be_stored(given):
    class Upload(BaseModel):
        size: int
        pages: int

    back = again(caught(Upload, body=given))
    assert type(back) is ValidationError
    assert [e["loc"] for e in back.errors()] == [("size",), ("pages",)]


def test_validation_error_keeps_its_attributes():
    class Row(BaseModel):
        count: int

    exc = caught(Row, count="x")
    exc.line = 7
    assert again(exc).line == 7


def test_damaged_validation_error_is_still_an_exception():
    data = {"classes": ["pydantic_core:ValidationError"], "pydantic": [{}, [], True]}
    assert isinstance(decode_error(data), ValueError)


def test_validation_error_keeps_hidden_input_hidden():
    class Login(BaseModel, hide_input_in_errors=True):
        pin: int

    secret = "hunter2"
    data = encode_error(caught(Login, pin=secret))
    assert secret not in json.dumps(data)
    assert type(decode_error(data)) is ValidationError


def test_httpx_error_keeps_its_response_and_no_credentials():
    request = httpx.Request("GET", "https://example.com/a", headers={"authorization": "hunter2"})
    response = httpx.Response(429, json={"a": 1}, headers={"retry-after": "3"}, request=request)
    back = again(again(caught(response.raise_for_status)))
    assert type(back) is httpx.HTTPStatusError
    assert (back.response.status_code, back.response.json()) == (429, {"a": 1})
    assert (back.response.headers["retry-after"], back.request.url) == ("3", request.url)

    request = httpx.Request("GET", "https://me:hunter2@example.com/a?key=hunter2")
    data = encode_error(httpx.ConnectError("refused", request=request))
    assert "hunter2" not in json.dumps(data)
    assert decode_error(data).request.url == "https://REDACTED@example.com/a?key=REDACTED"


def test_password_with_spaces_is_hidden_in_the_arguments_and_the_message():
    class LoginFailed(Exception):
        def __init__(self, user, password):
            self.password = password

    assert "horse" not in json.dumps(encode_error(LoginFailed("ann", "correct horse battery")))


def test_attribute_of_a_local_class_is_found_as_the_exception_is():
    class Reason(Enum):
        STOLEN = 1

    data = encode_error(CardDeclined(Reason.STOLEN, 5))
    assert decode_error(data, lambda: (Reason,)).code is Reason.STOLEN


class Wandering(Exception):
    pass


def test_exception_class_that_moved_to_another_module_is_still_itself():
    data = encode_error(Wandering())
    data["classes"][0] = "old.home:Wandering"
    assert type(decode_error(data)) is Wandering
    data["classes"].insert(1, "old.home:OtherBase")
    assert type(decode_error(data)) is Exception


def test_short_credential_in_a_models_field_is_not_stored():
    class Account(BaseModel):
        user: str
        password: str

    error = ValueError("refused")
    error.account = Account(user="ada", password="open-sesame")
    stored = encode_error(error)["attributes"]["account"]["v"]
    assert stored == {"user": "ada", "password": "REDACTED"}
