"""Each kind of job in the OpenAPI schema, from its operation's Spec and Result."""

import math
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any, NotRequired, get_args, get_origin

from pydantic import BaseModel, Field, create_model
from typing_extensions import TypedDict

from partitioner.data.file import ReadingOptions
from partitioner.graph.stored import ImportResult
from partitioner.graph.traits import TRAITS
from partitioner.operations import JOBS, generate, predict
from partitioner.operations.base import OnModel
from partitioner.progress import FirstFigure, Metric, NewText, Notice, ProgressUpdate
from partitioner.spec import JobLimit, Role
from webapp.api.schema import Error, Schema, reference, typed
from webapp.jobs.chat import ChatRequest
from webapp.jobs.params import names_by_key
from webapp.library.serializers import ImportParams
from webapp.plans.serializers import TargetChoice


class DataReading(TypedDict):
    dataset: int
    notes: list[str]


class TryParams(TypedDict):
    """`file` is the name of the upload."""

    partition: int
    top: int
    text: NotRequired[str]
    file: NotRequired[str]


class GenerateParams(ChatRequest):
    partition: int


def describe_jobs(result: Schema, **_: Any) -> Schema:
    """A hook on the schema: a job's `kind` decides what its `params` and its `result` are."""
    started = {kind: (_params(kind, job.Spec), job.Result) for kind, job in JOBS.items()}
    kinds = {
        "import": (ImportParams, ImportResult),
        "read_data": (_params("read_data", ReadingOptions), DataReading),
        "try": (TryParams, predict.Result),
        "generate": (GenerateParams, generate.Result),
        **started,
    }
    components = result["components"]["schemas"]
    components["NewJobRequest"]["oneOf"] = [
        _variant("kind", kind, optional="params", params=typed(params))
        for kind, (params, _) in started.items()
    ]
    components["Job"]["oneOf"] = [
        _variant("kind", kind, params=typed(params), result=typed(outcome | None))
        for kind, (params, outcome) in kinds.items()
    ]
    components["JobEvent"] = _event()
    # What decides which jobs a model is offered, and how its images are drawn.
    result["x-formats"] = {
        name: {"trains": t.trains, "sliceable": [*t.sliceable], "channels_first": t.channels_first}
        for name, t in TRAITS.items()
    }
    return result


def _variant(key: str, value: str, optional: str = "", **properties: Schema) -> Schema:
    """What an object has when its `key` has this `value`."""
    fields = {key: {"const": value}, **properties}
    required = [name for name in fields if name != optional]
    return {"title": value, "type": "object", "properties": fields, "required": required}


def _event() -> Schema:
    common = {"seq": typed(int), "type": typed(str), "at": typed(datetime)}
    return {
        "type": "object",
        "properties": common,
        "required": list(common),
        "oneOf": [
            _variant("type", "queued", optional="message", message=typed(str)),
            _variant("type", "started", attempt=typed(int)),
            _variant("type", "progress") | {"allOf": [typed(ProgressUpdate)]},
            _variant("type", "notice") | {"allOf": [typed(Notice)]},
            _variant("type", "figure") | {"allOf": [typed(FirstFigure)]},
            _variant("type", "metric") | {"allOf": [typed(Metric)]},
            _variant("type", "text") | {"allOf": [typed(NewText)]},
            _variant("type", "finished", state=reference("JobState"), error=typed(Error | None)),
        ],
    }


def _params(kind: str, spec: Any) -> type[BaseModel]:
    fields: Any = {key: _option(spec, name) for key, name in names_by_key(spec).items()}
    if "shuffle" in fields:
        fields["no_shuffle"] = bool, Field(False, title="Keep the data's order")
    return create_model(f"{kind.title().replace('_', '')}Params", **fields)


def _option(spec: type[OnModel], name: str) -> tuple[Any, Any]:
    """The type and the Field of an option, as JSON gives it."""
    field = spec.model_fields[name]
    json_type: Any = field.rebuild_annotation()
    about: dict[str, Any] = {"title": field.title, "description": field.description}
    if Role.DATA in field.metadata:
        json_type = int | str
        about["description"] = "An uploaded data set's id, or a built-in one's name."
    if Role.TARGET in field.metadata:
        json_type = (
            TargetChoice | list[TargetChoice] if _is_list(field.annotation) else TargetChoice
        )
    about["json_schema_extra"] = field.json_schema_extra
    if limit := spec.marks(JobLimit).get(name):
        about["json_schema_extra"] = partial(_add_limit, limit)
    if Role.FROM_PLAN in field.metadata:
        return json_type, Field(None, title=field.title, description="By default, as in the plan.")
    default = None if field.is_required() else field.default
    return json_type, Field(**about) if spec.is_required(name) else Field(default, **about)


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) is Sequence or any(map(_is_list, get_args(annotation)))


def _add_limit(limit: JobLimit, schema: Schema) -> None:
    given = schema.get("anyOf", [schema])[0]  # the other is null
    numbers = given.get("items", given)
    numbers["minimum"] = max(limit.least, numbers.get("minimum", 0))
    if limit.most < math.inf:
        numbers["maximum"] = limit.most
    if limit.count:
        given["maxItems"] = limit.count
