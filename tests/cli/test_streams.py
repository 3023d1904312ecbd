"""`torpor stream` and `torpor fork`."""

import json

import pytest

FLOW = """
def say(word):
    torpor.current_step().emit(word)

@app.workflow
async def chat(ctx):
    await ctx.run(say, "hello")
    await ctx.run(say, "\\x1b[2J")
"""


@pytest.fixture(autouse=True)
def chat(torpor, flow, park):
    torpor("start", f"{flow(FLOW)}:chat", "--id", "a")
    park()


def test_stream_prints_each_value_as_a_line_of_json(torpor):
    assert torpor("stream", "a").out == '"hello"\n"\\u001b[2J"\n'
    first = json.loads(torpor("stream", "a", "--json").out.splitlines()[0])
    assert (first["value"], first["step"], first["attempt"]) == ("hello", "say", 1)
    assert torpor("stream", "a", "--after", first["offset"]).out == '"\\u001b[2J"\n'
    assert "stale" in torpor("stream", "a", "--after", 3).refusal


def test_fork_prints_the_new_id(torpor, park):
    assert torpor("fork", "a", 2, "--id", "b").out == "b\n"
    park()
    assert torpor("stream", "b").out == '"\\u001b[2J"\n'
    assert "past the end" in torpor("fork", "a", 9).refusal
