"""Types as JSON Schema, so that a process without the code can build a form for them.

A schema only describes. Whether a value fits is still decided by `torpor.workflow.conversion`. So a
type that cannot be described, or whose description is too long to store, simply has no schema.
"""

import functools
from collections.abc import Iterable
from typing import Any

from torpor.model.journal_text import to_text
from torpor.workflow.conversion import adapter_for, simple_name

Schema = dict[str, Any]

_SIMPLE: dict[str, Schema] = {
    "str": {"type": "string"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "bool": {"type": "boolean"},
    "duration": {"type": "string", "format": "duration"},
}


def schema_of(annotation: Any) -> Schema:
    """The schema of an annotation. It is empty where anything may fit. Do not change it."""
    if annotation is Any or annotation is object:
        return {}
    if annotation is None:
        return {"type": "null"}
    name = simple_name(annotation)
    if name.endswith("?"):
        return {"anyOf": [_SIMPLE[name.removesuffix("?")], {"type": "null"}]}
    if name in _SIMPLE:
        return _SIMPLE[name]
    try:
        return _generate(adapter_for(annotation))
    except Exception:
        return {}


def is_secret(schema: Schema) -> bool:
    """Whether it is of a type such as `SecretStr`, whose default must not be shown."""
    return any(option.get("writeOnly") for option in schema.get("anyOf", [schema]))


def within(size: int, schemas: Iterable[tuple[str, Schema]]) -> dict[str, Schema]:
    """By name, as many of the schemas as fit in so many characters. Empty ones are left out."""
    kept = {}
    for name, schema in schemas:
        length = len(to_text([name, schema])) if schema else 0
        if 0 < length <= size:
            kept[name] = schema
            size -= length
    return kept


@functools.lru_cache(maxsize=512)
def _generate(adapter: Any) -> Schema:
    from pydantic.json_schema import GenerateJsonSchema

    class Brief(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def decimal_schema(self, schema: Any) -> Schema:
            """Marked, so that a form sends its digits as text and rounds none."""
            as_number: Schema = super().decimal_schema(schema)["anyOf"][0]
            return as_number | {"format": "decimal"}

        def default_schema(self, schema: Any) -> Schema:
            described: Schema = super().default_schema(schema)
            if is_secret(described):
                described.pop("default", None)
            return described

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
            return {}

    schema: Schema = adapter.json_schema(schema_generator=Brief)
    for of_class in (schema, *schema.get("$defs", {}).values()):
        of_class.pop("description", None)  # It is the class's whole docstring.
        of_class.pop("title", None)
    to_text(schema)  # It refuses a default that JSON lacks, such as infinity.
    return schema
