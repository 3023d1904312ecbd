import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def server(monkeypatch):
    """A model on loopback, to which OpenAI's client is pointed. A test gives it its `script`."""
    with ModelServer(lambda request: "Hello there, you.") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.1")
        yield server
