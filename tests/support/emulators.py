"""Sparing moto and Azure's SDK work that they do anew for every request.

Each shortcut gives the very result that the library would. They reach into the pinned versions,
and fail at once if a name has gone.
"""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor
from email.headerregistry import HeaderRegistry

_VALUE_TYPES = frozenset(["S", "N", "B", "SS", "NS", "BS", "M", "L", "NULL", "BOOL"])


@functools.cache
def hasten_moto():
    """For the rest of this process."""
    from moto.core import responses, serialize
    from moto.dynamodb.parsing import ast_nodes, expressions, validators

    responses.method_names_from_class = functools.cache(responses.method_names_from_class)

    # An update's expression is parsed twice, and its tree is then copied.
    parse = expressions.UpdateExpressionParser.make
    pickled_tree = functools.cache(lambda text: pickle.dumps(parse(text)))
    expressions.UpdateExpressionParser.make = lambda text: pickle.loads(pickled_tree(text))
    deepcopy = validators.deepcopy

    def copy(value):
        is_tree = isinstance(value, ast_nodes.UpdateExpression)
        return pickle.loads(pickle.dumps(value)) if is_tree else deepcopy(value)

    validators.deepcopy = copy

    # In a reply, each value is searched for all ten types, under every spelling of their names.
    write_structure = serialize.BaseJSONSerializer._serialize_type_structure

    def write(self, reply, value, shape, key):
        if shape.name == "AttributeValue" and type(value) is dict and value.keys() <= _VALUE_TYPES:
            written = self.MAP_TYPE()
            for name in value:
                self._serialize_structure_member(written, value, shape.members[name], name)
            self._default_serialize(reply, written, shape, key)
        else:
            write_structure(self, reply, value, shape, key)

    serialize.BaseJSONSerializer._serialize_type_structure = write


def call_directly(dynamodb):
    """Have a client hand its requests to moto with no socket between, as moto's decorator does."""
    from botocore.awsrequest import AWSResponse
    from moto.core.botocore_stubber import MockRawResponse
    from moto.core.request import normalize_request
    from moto.dynamodb.responses import DynamoHandler

    from torpor_aws.testing.emulator import _MOTO

    def send(request, **_):
        received = normalize_request(request)
        with _MOTO:
            status, headers, body = DynamoHandler.dispatch(received, request.url, received.headers)
        return AWSResponse(request.url, status, headers, MockRawResponse(body))

    dynamodb.meta.events.register("before-send", send)


@functools.cache
def hasten_azure():
    """For the rest of this process."""
    # A transaction is a MIME message, whose few headers are parsed dozens of times.
    HeaderRegistry.__call__ = functools.lru_cache(256)(HeaderRegistry.__call__)

    # The SDK starts new threads to put headers on a transaction's parts, and more for the reply's.
    map_in_threads = ThreadPoolExecutor.map

    def map_parts(executor, function, *iterables, **options):
        if str(getattr(function, "__module__", "")).startswith("azure.core."):
            return map(function, *iterables)
        return map_in_threads(executor, function, *iterables, **options)

    ThreadPoolExecutor.map = map_parts
