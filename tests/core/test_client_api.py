"""The places where a verb is written by hand agree with each other."""

import inspect

import pytest

from torpor import Client, Run, SyncClient, SyncRun, connect, connect_sync
from torpor.control.control import Control
from torpor.model.backend import VERBS


def public_calls(cls):
    members = inspect.getmembers(cls, inspect.isfunction)
    return {name: function for name, function in members if not name.startswith("_")}


def shape(signature):
    return [(each.name, each.kind, each.default) for each in signature.parameters.values()]


@pytest.mark.parametrize(("original", "blocking"), [(Client, SyncClient), (Run, SyncRun)])
def test_every_call_has_a_blocking_form_with_its_parameters_and_docstring(original, blocking):
    for name, function in public_calls(original).items():
        twin = getattr(blocking, name)
        assert shape(inspect.signature(twin)) == shape(inspect.signature(function)), name
        assert twin.__doc__ == function.__doc__, name


def test_every_call_documents_each_of_its_arguments():
    calls = [*public_calls(Client).values(), *public_calls(Run).values(), connect, connect_sync]
    for function in calls:
        assert function.__doc__, function
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert f"{name}: " in function.__doc__, (function, name)


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_control_has_the_defaults_that_the_verb_declares(verb):
    """A default is not sent over HTTP, so the OpenAPI document is right only if they agree."""
    declared = shape(verb.signature)
    _self, *implemented = shape(inspect.signature(getattr(Control, verb.name)))
    assert implemented[: len(declared)] == declared
