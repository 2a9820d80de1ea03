"""Python types in the OpenAPI schema, and its calls grouped by subject."""

from typing import Any, NotRequired

from drf_spectacular import openapi
from drf_spectacular.utils import extend_schema_field
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from rest_framework import serializers
from typing_extensions import TypedDict

from partitioner.execution.bundle.verification import Verification

Schema = dict[str, Any]
_PYTHON_TYPE = "x-python-type"
_REFERENCE = "#/components/schemas/{model}"
_NAMES = {"PlanDict": "PlanFile", "StageDict": "PlanFileStage", "NodeDict": "GraphNode"}
_SUBJECTS = {
    "datasets": "data sets",
    "account": "accounts",
    "tokens": "accounts",
    "cache": "workers",
}
_SUBJECTS |= dict.fromkeys(("zoo", "uploads", "sources"), "models")


class ErrorData(TypedDict, total=False):
    """Particulars, which depend on the code. `inputs` lack a shape, and `now` has changed."""

    verification: Verification
    inputs: list[str]
    now: dict[str, Any]
    revision: int


class Error(TypedDict):
    """`code` is stable, and `detail` says what to do. `fields` is nested as the request was."""

    code: str
    detail: str
    data: NotRequired[ErrorData]
    fields: NotRequired[dict[str, Any] | list[Any]]


class AutoSchema(openapi.AutoSchema):
    def get_tags(self) -> list[str]:
        resource = self.path.removeprefix("/api/v1/").partition("/")[0]
        return [_SUBJECTS.get(resource, resource)]

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        refusal = {
            "description": "Refused",
            "content": {"application/json": {"schema": typed(Error)}},
        }
        return {**super()._get_response_bodies(direction), "4XX": refusal}

    def _map_basic_serializer(self, serializer: Any, direction: Any) -> Any:
        """An answer has all but its `optional` fields, even those that a request may leave out."""
        schema = super()._map_basic_serializer(serializer, direction)  # type: ignore[no-untyped-call]
        if direction == "response":
            optional = getattr(serializer, "optional", ())
            schema["required"] = [name for name in schema["properties"] if name not in optional]
        return schema


class _Generator(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        name = super().normalize_name(name)
        return _NAMES.get(name, name.removesuffix("Dict"))

    def field_title_should_be_set(self, schema: Any) -> bool:
        """A title is a form's label, so none is made up from a key."""
        return False

    def generate_inner(self, schema: Any) -> Schema:
        """Limits on a number that has a validator come under pydantic's names, such as `ge`."""
        generated = super().generate_inner(schema)
        return {self.ValidationsMapping.numeric.get(key, key): generated[key] for key in generated}


def reference(name: str) -> Schema:
    return {"$ref": _REFERENCE.format(model=name)}


def typed(python_type: Any) -> Schema:
    """Stands for the type's schema, which is made only when someone asks for the whole."""
    return {_PYTHON_TYPE: python_type}


def json_field(python_type: Any, **options: Any) -> Any:
    """A field that passes its JSON through unchecked, and is described by this type."""
    field_class = type("TypedField", (serializers.JSONField,), {})
    return extend_schema_field(typed(python_type))(field_class)(**options)


def describe_types(result: Schema, **_: Any) -> Schema:
    """A hook on the schema: it replaces what `typed` left, and adds named types as components."""
    named: Schema = {}

    def expand(node: Any) -> Any:
        if isinstance(node, list):
            return [expand(item) for item in node]
        if not isinstance(node, dict):
            return node
        rest = {key: expand(value) for key, value in node.items() if key != _PYTHON_TYPE}
        if _PYTHON_TYPE not in node:
            return rest
        # Within a list, a named type is referred to by its name.
        adapter = TypeAdapter(list[node[_PYTHON_TYPE]])
        listing = adapter.json_schema(ref_template=_REFERENCE, schema_generator=_Generator)
        _add(named, listing.get("$defs", {}))
        return {**listing["items"], **rest}

    expanded: Schema = expand(result)
    _add(expanded["components"]["schemas"], named)
    return expanded


def _add(components: Schema, more: Schema) -> None:
    for name, schema in more.items():
        schema["title"] = name
        if components.setdefault(name, schema) != schema:
            raise TypeError(f"The API has two types named {name}. Rename one.")
