"""`Verb`: one thing that a client can ask for, such as "cancel", described as data.

Each method of `Backend` is declared with `@verb(ROUTE)`. Its signature and its route are all that
the HTTP API, the OpenAPI document, the HTTP client and the browser's JavaScript know of it:

- A parameter that the route names is in the path. `{name:path}` may hold any character.
- The others are in the query of a GET or a DELETE, and in the JSON object that a POST sends.
- A parameter, a result or a view's field that is annotated `Encoded` holds a user's value. It
  crosses as plain JSON, unless the caller asks for Torpor's encoding.
- A view is sent as its fields, None as `{"ok": true}`, and any other result as `{VERB: result}`.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torpor.model.errors import TorporError

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Verb:
    """What `@verb` was told, and what it read from the method."""

    name: str
    summary: str
    signature: inspect.Signature
    """Without `self`."""
    method: str
    path: str
    raises: tuple[type[TorporError], ...]
    body: str | None
    key: str | None
    repeatable: bool
    public: bool

    @property
    def in_path(self) -> list[str]:
        """The names of the parameters that are in the path."""
        return re.findall(r"\{(\w+)", self.path)

    @property
    def by_name(self) -> list[inspect.Parameter]:
        """The parameters that are in the query, or are fields of the body."""
        elsewhere = {*self.in_path, self.body, self.key}
        parameters = self.signature.parameters.values()
        return [parameter for parameter in parameters if parameter.name not in elsewhere]

    @property
    def takes_fields(self) -> bool:
        """Whether the parameters that go by name are the fields of a body, and not a query."""
        return self.method == "POST" and self.body is None


def verb(
    route: str,
    *,
    raises: tuple[type[TorporError], ...] = (),
    body: str | None = None,
    key: str | None = None,
    repeatable: bool = False,
    public: bool = False,
) -> Callable[[F], F]:
    """Declare a method of `Backend` to be a verb. Its docstring's first line is its summary.

    Args:
        route: The HTTP method and path, such as "POST /runs/{id}/cancel".
        raises: Its refusals, other than `BadInput` and the store's errors, which any verb has.
        body: The parameter that is the whole body, in place of a JSON object of parameters.
        key: The parameter that drops repeats. It crosses as the header `Idempotency-Key`.
        repeatable: Whether it may be sent again when its reply is lost. A GET may, and so may a
            verb with a `key`: the HTTP client makes one up if none is given.
        public: Whether it needs no credentials, because its path holds a secret.
    """
    method, path = route.split()

    def declare(function: F) -> F:
        signature = inspect.signature(function)
        _self, *parameters = signature.parameters.values()
        vars(function)["verb"] = Verb(
            name=function.__name__,
            summary=(function.__doc__ or "").partition("\n")[0].removesuffix("."),
            signature=signature.replace(parameters=parameters),
            method=method,
            path=path,
            raises=raises,
            body=body,
            key=key,
            repeatable=repeatable or method == "GET" or key is not None,
            public=public,
        )
        return function

    return declare


def verbs_of(protocol: type) -> dict[str, Verb]:
    """The verbs that a class declares, by name, in the order of its methods."""
    members = vars(protocol).items()
    return {name: member.verb for name, member in members if hasattr(member, "verb")}
