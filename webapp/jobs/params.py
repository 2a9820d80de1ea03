"""A job's parameters: checked by its operation's Spec, and stored as JSON."""

from collections.abc import Iterator
from typing import Any

from rest_framework import serializers

from partitioner.data.file import READING_OPTIONS, ReadingOptions
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.operations.base import OnModel, OnPlan
from partitioner.operations.train import Learning
from partitioner.plan.plan import Plan
from partitioner.spec import JobLimit, OptionError, Options, Role, Spec, Writes, listed
from webapp.jobs.data_sets import DataField, check_data
from webapp.library.models import Dataset
from webapp.plans.serializers import TargetField


def names_by_key(spec: type[OnModel]) -> dict[str, str]:
    """The Spec's fields that a job takes, by their JSON keys."""
    local = {*spec.marked(Role.LOCAL, Role.PYTHON_ONLY), *spec.marks(Writes)}
    fields = spec.model_fields.items()
    return {field.serialization_alias or name: name for name, field in fields if name not in local}


def read_params(
    spec: type[OnModel], params: Options, graph: Graph, plan: Plan, context: Any
) -> tuple[OnModel, list[str]]:
    """The checked Spec, in which data sets are rows, and the names of the options to store."""
    options = _resolve(spec, params, context)
    # The worker supplies these.
    stand_ins = {"model": None, **dict.fromkeys(spec.marks(Writes), "")}
    stand_ins |= {"plan": None} if issubclass(spec, OnPlan) else {}
    try:
        checked = spec.for_job(graph, plan, {**options, **stand_ins})
    except OptionError as error:
        out_of_range = not error.is_malformed and error.problems.keys().isdisjoint(READING_OPTIONS)
        if out_of_range and spec.range_code != "invalid_request":
            raise StagecutError(spec.range_code, error.detail) from None
        raise _refusal(spec, error.problems) from None
    if problems := dict(job_problems(checked, options)):
        raise _refusal(spec, problems)
    checked.check(graph, plan)
    if isinstance(checked, Learning):
        check_data(graph, checked)
    kept = (name for name in names_by_key(spec).values() if spec.stores_defaults or name in options)
    return checked, [name for name in kept if getattr(checked, name) is not None]


def as_json(spec: OnModel, names: list[str]) -> Options:
    rows = {name: getattr(spec, name) for name in spec.marked(Role.DATA) if name in names}
    plain = spec.model_dump(mode="json", by_alias=True, include={*names} - {*rows})
    return {**{name: getattr(row, "pk", row) for name, row in rows.items()}, **plain}


def _resolve(spec: type[OnModel], params: Options, context: Any) -> Options:
    """By field name, with the user's data sets and saved targets looked up."""
    names, params = names_by_key(spec), dict(params)
    if "shuffle" in names and serializers.BooleanField().to_internal_value(
        params.pop("no_shuffle", False)
    ):
        params["shuffle"] = False
    if unknown := sorted(params.keys() - names.keys()):
        raise _refusal(spec, dict.fromkeys(unknown, f"is unknown. Known: {', '.join(names)}."))
    options = {names[key]: value for key, value in params.items()}
    for name in options.keys() & spec.marked(Role.DATA, Role.TARGET):
        is_data = name in spec.marked(Role.DATA)
        field = DataField(queryset=Dataset.objects.all()) if is_data else TargetField()
        field.bind(name, serializers.Serializer(context=context))
        try:
            given = options[name]
            is_list = isinstance(given, list) and not is_data
            options[name] = (
                [*map(field.run_validation, given)] if is_list else field.run_validation(given)
            )
        except serializers.ValidationError as error:
            raise _refusal(spec, {name: f"is not valid. {listed(error.detail)[0]}"}) from None
    if issubclass(spec, ReadingOptions):
        # The job keeps the data set's choices, so that changing them later does not change it.
        options = {**getattr(options.get("data"), "reading_options", {}), **options}
    return options


def job_problems(spec: Spec, given: Options) -> Iterator[tuple[str, str]]:
    """What a job may not have, though Python may."""
    for name, value in given.items():
        if isinstance(value, bool) and not isinstance(getattr(spec, name), bool):
            yield name, "is not a switch, so it cannot be true or false."
        elif value is None and spec.as_given(name) is not getattr(spec, name):
            yield name, "must be true or false, not null."
    for name, limit in spec.marks(JobLimit).items():
        values = listed(getattr(spec, name))
        if not all(value <= limit.most for value in values):
            yield name, f"must be {limit.most:,} or less."
        elif not all(value >= limit.least for value in values):
            yield name, f"must be {limit.least:,} or more."
        elif len(values) > (limit.count or len(values)):
            yield name, f"takes up to {limit.count} values. Give fewer."


def _refusal(spec: type[OnModel], problems: dict[str, str]) -> serializers.ValidationError:
    keys = {name: key for key, name in names_by_key(spec).items()}
    by_key = {keys.get(name, name): [problem] for name, problem in problems.items()}
    return serializers.ValidationError({"params": by_key})
