"""The errors of real HTTP clients keep what handlers read, and no credential.

The `handled` fixture searches the store for credentials after each test.
"""

import asyncio
import json
import urllib.error
import urllib.request
from datetime import UTC, datetime

import aiohttp
import anthropic
import httplib2
import httpx
import openai
import pytest
import requests
import stripe
import urllib3

from tests.libraries.credentials import HEADERS, KEY, PASSWORD, QUERY
from tests.support.processes import free_port
from torpor import Unserializable
from torpor.model.failures import decode_error, encode_error
from torpor.model.retry_after import retry_after


class ApiError(Exception):
    def __init__(self, response):
        super().__init__("The service refused.", response)
        self.response = response


def with_requests(url, **options):
    requests.get(url, headers=HEADERS, **options).raise_for_status()


def with_httpx(url):
    httpx.get(url, headers=HEADERS).raise_for_status()


def with_urllib(url):
    urllib.request.urlopen(urllib.request.Request(url, headers=HEADERS))


def with_urllib3(url):
    retries = urllib3.Retry(0, status_forcelist=[429])
    urllib3.request("GET", url, headers=HEADERS, retries=retries)


def with_aiohttp(url):
    async def get():
        headers = {k: v for k, v in HEADERS.items() if k != "Authorization" or "@" not in url}
        async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
            await session.get(url)

    asyncio.run(get())


CLIENTS = [with_requests, with_httpx, with_urllib, with_urllib3, with_aiohttp]


def refusal(use):
    with pytest.raises(Unserializable, match="was not stored with its exception") as caught:
        use()
    return str(caught.value)


@pytest.mark.parametrize(
    ("get", "error", "response"),
    [
        (with_requests, requests.HTTPError, requests.Response),
        (with_httpx, httpx.HTTPStatusError, httpx.Response),
    ],
)
def test_response_keeps_its_status_headers_and_body(get, error, response, host, handled):
    def read(e):
        assert (type(e), type(e.response)) == (error, response)
        assert "Too Many Requests" in str(e)
        assert "Sp" in e.response.text
        assert "headers of the request" in refusal(lambda: e.request.headers["accept"])
        assert "cookies" in refusal(lambda: e.response.cookies.get("session"))
        assert str(e.response.url).endswith("/a?api_key=REDACTED&unusual=REDACTED")
        message = e.response.json()["error"]["message"]
        return e.request.method, e.response.status_code, e.response.headers["x-request-id"], message

    url = f"http://shop:{PASSWORD}@{host}/a?{QUERY}"
    assert handled(lambda: get(url), read) == ("GET", 429, "req_1", "Später")


def test_urllib_error_is_still_its_own_response(host, handled):
    def read(e):
        assert type(e) is urllib.error.HTTPError
        with e:
            body = json.load(e)
        return e.code, e.status, e.reason, e.headers["x-request-id"], body["error"]["code"]

    reading = handled(lambda: with_urllib(f"http://{host}/a?{QUERY}"), read)
    assert reading == (429, 429, "Too Many Requests", "req_1", "slow")


def test_aiohttp_error_keeps_its_status_and_headers(host, handled):
    def read(e):
        assert type(e) is aiohttp.ClientResponseError
        return e.status, e.message, e.headers["x-request-id"], e.request_info.url.path

    reading = handled(lambda: with_aiohttp(f"http://{host}/a?{QUERY}"), read)
    assert reading == (429, "Too Many Requests", "req_1", "/a")


def test_urllib3_error_keeps_its_reason(host, handled):
    reading = handled(
        lambda: with_urllib3(f"http://{host}/a?{QUERY}"),
        lambda e: (type(e), type(e.reason), str(e.reason)),
    )
    errors = urllib3.exceptions
    assert reading == (errors.MaxRetryError, errors.ResponseError, "too many 429 error responses")


def test_own_error_keeps_a_urllib3_response(host, handled):
    def step():
        raise ApiError(urllib3.request("GET", f"http://{host}/a?{QUERY}", retries=False))

    def read(e):
        return (
            e.response.status,
            e.response.headers["x-request-id"],
            e.response.json()["error"]["code"],
        )

    assert handled(step, read) == (429, "req_1", "slow")


def test_own_error_keeps_an_aiohttp_response(host, handled):
    async def step():
        async with aiohttp.ClientSession(headers=HEADERS) as session:
            response = await session.get(f"http://{host}/a?{QUERY}")
            await response.read()
            raise ApiError(response)

    def read(e):
        with pytest.raises(StopIteration) as body:
            e.response.json().send(None)
        refusal(lambda: e.response.connection)
        return (
            e.response.status,
            e.response.headers["x-request-id"],
            body.value.value["error"]["code"],
        )

    assert handled(step, read) == (429, "req_1", "slow")


def test_own_error_keeps_a_httplib2_response(host, handled):
    def step():
        client = httplib2.Http(proxy_info=None)
        raise ApiError(client.request(f"http://{host}/a?{QUERY}", headers=HEADERS)[0])

    assert handled(step, lambda e: (e.response.status, e.response["x-request-id"])) == (
        429,
        "req_1",
    )


def test_own_error_keeps_the_response_of_an_unknown_library(handled):
    class Reply:
        def __init__(self):
            self.status_code = 503
            self.headers = {"Retry-After": "3", **HEADERS, "X-Shop": "open"}
            self.content = b'{"a": 1}'

    def step():
        raise ApiError(Reply())

    def read(e):
        return e.response.status_code, e.response.headers["retry-after"], e.response.json()

    assert handled(step, read) == (503, "3", {"a": 1})


@pytest.mark.parametrize("sdk", [openai, anthropic])
def test_model_sdks_error_keeps_its_response_and_body(sdk, host, handled):
    client = sdk.Client(api_key=KEY, base_url=f"http://{host}", max_retries=0)

    def read(e):
        assert type(e) is sdk.RateLimitError
        assert "Später" in e.message
        assert "lost_card" in str(e.body)
        return e.status_code, e.response.headers["retry-after"], e.response.json()["error"]["code"]

    assert handled(lambda: client.models.list(), read) == (429, "7", "slow")


def test_stripe_error_keeps_its_decline_code(host, handled):
    addresses = {"api": f"http://{host}"}
    client = stripe.StripeClient(KEY, base_addresses=addresses, max_network_retries=0)

    def read(e):
        assert type(e) is stripe.CardError
        return e.http_status, e.user_message, e.error.decline_code, e.headers["x-request-id"]

    reading = handled(lambda: client.v1.charges.create({"amount": 1}), read)
    assert reading == (402, "Später", "lost_card", "req_1")


@pytest.mark.parametrize("get", CLIENTS)
def test_refused_connection_keeps_the_error_of_the_socket(get, handled):
    userinfo = "" if get is with_urllib else f"shop:{PASSWORD}@"
    url = f"http://{userinfo}127.0.0.1:{free_port()}/a?{QUERY}"

    def read(e):
        while not isinstance(e, ConnectionRefusedError | httpx.ConnectError):
            e = e.__cause__ or e.args[0]
        return "refused" in str(e) or "Connect call failed" in str(e)

    assert handled(lambda: get(url), read)


@pytest.mark.parametrize("get", CLIENTS)
@pytest.mark.parametrize("chain", ["cause", "context", "suppressed", "group"])
def test_error_that_wraps_a_clients_error_holds_no_credential(get, chain, host, handled):
    def step():
        try:
            get(f"http://{host}/a?{QUERY}")
        except Exception as error:
            wrapper = LookupError(f"failed: {error} {error!r}")
            if chain == "group":
                raise ExceptionGroup("failed", [wrapper, error]) from None
            if chain == "context":
                raise wrapper  # noqa: B904
            raise wrapper from (error if chain == "cause" else None)

    assert handled(step, lambda e: e.__cause__ is not None) == (chain == "cause")


@pytest.mark.parametrize("send", [requests.get, httpx.get])
def test_key_with_a_line_break_is_not_stored_by_way_of_the_complaint(send, host, handled):
    def step():
        send(f"http://{host}/a", headers={"X-Api-Key": f"{KEY}\n"})

    assert handled(step, lambda e: "header value" in str(e))


def test_large_body_keeps_its_start_and_says_that_it_was_cut(host, handled):
    text = handled(lambda: with_requests(f"http://{host}/large"), lambda e: e.response.text)
    assert text.startswith("<html>xxx")
    assert text.endswith("x\n[372,006 more bytes were not stored]")


def test_body_that_was_left_on_the_connection_says_so(host, handled):
    def read(e):
        return e.response.status_code, "unread body" in refusal(e.response.json)

    assert handled(lambda: with_requests(f"http://{host}/a", stream=True), read) == (429, True)


def test_urllib_body_that_does_not_arrive_is_given_up(host):
    with pytest.raises(urllib.error.HTTPError) as caught:
        with_urllib(f"http://{host}/stuck")
    back = decode_error(encode_error(caught.value))
    assert back.code == 429
    refusal(lambda: back.read())


@pytest.mark.parametrize("get", [with_requests, with_httpx, with_urllib, with_aiohttp])
@pytest.mark.parametrize(("path", "seconds"), [("a", 7), ("date", 60)])
def test_retry_after_is_read_in_either_form(get, path, seconds, host):
    with pytest.raises(Exception, match="429") as caught:
        get(f"http://{host}/{path}")
    now = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    assert retry_after(caught.value, now) == seconds
    assert retry_after(decode_error(encode_error(caught.value)), now) == seconds


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (" 1.5 ", 1.5),
        ("3, 3", 3),
        ("Thu Jan  1 00:02:00 1970", 20),
        ("Thursday, 01-Jan-70 00:00:01 GMT", 0),
        ("-1", None),
        ("nan", None),
        ("9" * 400, None),
        ("soon", None),
        (None, None),
    ],
)
def test_retry_after_that_is_odd_gives_a_sane_wait_or_none(header, seconds):
    response = httpx.Response(429, headers={"Retry-After": header} if header else {})
    assert retry_after(ApiError(response), 100) == seconds
