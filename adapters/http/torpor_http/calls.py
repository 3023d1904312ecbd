"""A verb's arguments and result as JSON, for both ends of the HTTP API and for a browser tab.

A verb takes and gives users' values in Torpor's encoding. Most callers send and want plain JSON,
so this module converts at each place that is annotated `Encoded`. It imports no web library, and
pydantic only for an argument that needs converting.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import Any

from torpor.model.errors import BadInput
from torpor.model.names import check_id, check_name, promise_address
from torpor.model.start import Start
from torpor.model.values import to_plain
from torpor.model.verbs import Verb
from torpor.model.views import Answer, Encoded, Outcome, fields_of
from torpor.workflow.conversion import convert
from torpor_http import models, wire

ReadValue = Callable[[Any, str], Any]
"""Makes an encoded value of what was sent. The text names the value, for an error's message."""


def read_arguments(
    parameters: Iterable[Parameter], sent: Any, what: str, read_value: ReadValue
) -> dict[str, Any]:
    """The arguments in the JSON object `sent`, which an error's message calls `what`.

    Raises:
        BadInput: A field is unknown, is missing, or does not fit its parameter.
    """
    if not isinstance(sent, dict):
        raise BadInput(f"{what} must be a JSON object.")
    known = {parameter.name: parameter for parameter in parameters}
    required = [name for name in known if known[name].default is Parameter.empty]
    faults = [f"{name[:80]}: Unexpected field" for name in sent if name not in known]
    faults += [f"{name}: Field required" for name in required if name not in sent]
    if faults:
        raise BadInput(
            f"{what} does not fit. {'; '.join(faults[:5])}. Its fields are: {', '.join(known)}."
        )
    return {name: read_argument(known[name], sent[name], what, read_value) for name in sent}


def read_argument(parameter: Parameter, sent: Any, what: str, read_value: ReadValue) -> Any:
    """One argument, from its JSON. Raises `BadInput` if it does not fit."""
    if parameter.annotation == Encoded:
        return read_value(sent, f"The {parameter.name}")
    if parameter.annotation is Start:
        return wire.validate(models.StartRun, sent, what).request(read_value)
    try:
        return convert(sent, parameter.annotation)
    except BadInput as error:
        raise BadInput(f"{what} does not fit. {parameter.name}: {error}") from None


def write_argument(argument: Any) -> Any:
    """The reverse of `read_argument`, for a caller that sends encoded values."""
    return models.StartRun.of(argument) if isinstance(argument, Start) else argument


def settles_promise(verb: Verb) -> bool:
    """Whether the verb's `id` is a promise's, and so a credential."""
    return verb.path.startswith("/promises/")


def path_without_promise(verb: Verb) -> str:
    """The path of such a verb for a caller that sends the id in a header."""
    return verb.path.replace("/{id}", "")


def check_path_argument(verb: Verb, name: str, given: str) -> str:
    """Refuse what cannot be in the path, before anything is sent, read or opened."""
    if settles_promise(verb):
        promise_address(given.strip())
        return given.strip()
    if name == "id":
        return check_id(given)
    return check_name(given, f"The {verb.name}'s {name}")


def is_free_text(verb: Verb, name: str) -> bool:
    """Whether this argument in the path may hold any character, even "/"."""
    return f"{{{name}:path}}" in verb.path


def plain_result(verb: Verb, result: Any) -> Any:
    """A verb's result, with users' values in it as plain JSON."""
    return map_values(result, verb.signature.return_annotation, to_plain)


def map_values(data: Any, annotation: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a result, or of a part of one, with `change` applied to each user's value."""
    if annotation == Encoded:
        return change(data)
    if isinstance(data, Outcome) and data.status != "completed":
        # Its `data` is not a value but an exception, which has no plain form.
        return dataclasses.replace(data, data=None)
    if isinstance(data, Answer) and data.status == "raised":
        return dataclasses.replace(data, value=None)
    if isinstance(data, list):
        return [map_values(item, None, change) for item in data]
    if not dataclasses.is_dataclass(data):
        return data
    values = fields_of(data)
    fields = dataclasses.fields(data)
    return {field.name: map_values(values[field.name], field.type, change) for field in fields}


def is_wrapped(verb: Verb) -> bool:
    """Whether the HTTP reply is `{VERB: result}`, as the result is neither a view nor None."""
    returns = verb.signature.return_annotation
    return returns is not None and not dataclasses.is_dataclass(returns)


def model_of(name: str, parameters: Iterable[Parameter]) -> type:
    """A dataclass with a field for each parameter, from which pydantic can make a schema."""
    fields = []
    for parameter in parameters:
        is_required = parameter.default is Parameter.empty
        field: Any = dataclasses.field(
            default=dataclasses.MISSING if is_required else parameter.default
        )
        fields.append((parameter.name, json_type(parameter), field))
    return dataclasses.make_dataclass(name, fields, bases=(models.Closed,), kw_only=True)


def json_type(parameter: Parameter) -> Any:
    """The type that describes this argument's JSON."""
    if parameter.annotation == Encoded:
        return object
    return models.StartRun if parameter.annotation is Start else parameter.annotation


@functools.cache
def reply_model(verb: Verb) -> type:
    """The dataclass that describes the HTTP reply of a verb."""
    returns = verb.signature.return_annotation
    if is_wrapped(verb):
        return dataclasses.make_dataclass(model_name(verb, "Reply"), [(verb.name, returns)])
    return returns or models.Done


def model_name(verb: Verb, suffix: str) -> str:
    """Such as "CancelOptions"."""
    return verb.name.title().replace("_", "") + suffix
