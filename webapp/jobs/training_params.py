"""The parameters of train and federate jobs: their commands' options in snake case."""

from typing import Any

from rest_framework import serializers

from partitioner.errors import StagecutError
from partitioner.federated.federation import check_federation, read_options
from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan
from partitioner.training.checks import check_training
from partitioner.training.data.binding import bind
from partitioner.training.data.builtin import BUILTINS, SYNTHETIC
from partitioner.training.data.file import DataFile, given_options, other_options
from partitioner.training.data.reading import as_resized
from partitioner.training.data.table import Table
from partitioner.training.fit import Fit
from partitioner.wording import name_some
from webapp import storage
from webapp.api.owned import OwnedField
from webapp.jobs.params import JobParams
from webapp.library import small_data
from webapp.library.models import Dataset, DatasetState
from webapp.library.reading_options import ReadingOptions


class DataField(OwnedField):
    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, str) or data.isdecimal():
            return _settled(super().to_internal_value(data))
        if data not in BUILTINS:
            known = name_some(list(BUILTINS), 10)
            raise serializers.ValidationError(f"Give an uploaded data set's id, or one of {known}.")
        return data


def _settled(dataset: Dataset) -> Dataset:
    if dataset.facts and dataset.state == DatasetState.READING:
        raise StagecutError(
            "wrong_state",
            f"'{dataset.name}' is being read with other options. Wait for job {dataset.job_id}.",
        )
    return dataset


class OneOrMany(serializers.JSONField):
    """One value, a list of them, or an object by output name."""

    def __init__(self, child: Any, lists_by_name: bool = False) -> None:
        super().__init__(required=False)
        self._child, self._lists_by_name = child, lists_by_name

    def _listed(self, data: Any) -> list[Any]:
        return [self._child.run_validation(v) for v in (data if isinstance(data, list) else [data])]

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, dict):
            return self._listed(data)
        read = self._listed if self._lists_by_name else self._child.run_validation
        return {name: read(value) for name, value in data.items()}


def _optional(field: Any, **options: Any) -> Any:
    return field(required=False, **options)


def _names() -> Any:
    return serializers.ListField(child=serializers.CharField(), required=False)


class _FitParams(JobParams, ReadingOptions):
    data = DataField(queryset=Dataset.objects.all())  # type: ignore[assignment]
    loss = OneOrMany(serializers.CharField())
    loss_weights = OneOrMany(serializers.FloatField())
    metrics = OneOrMany(serializers.CharField(), lists_by_name=True)
    from_logits = _optional(serializers.BooleanField)
    optimizer = _optional(serializers.CharField)
    learning_rate = _optional(serializers.FloatField)
    momentum = _optional(serializers.FloatField)
    weight_decay = _optional(serializers.FloatField)
    global_clipnorm = _optional(serializers.FloatField)
    freeze = _names()
    batch_size = _optional(serializers.IntegerField, max_value=65536)
    epochs = _optional(serializers.IntegerField, max_value=100_000)
    shuffle = _optional(serializers.BooleanField)
    no_shuffle = _optional(serializers.BooleanField)
    seed = _optional(serializers.IntegerField)
    validation_split = _optional(serializers.FloatField)
    raw_pixels = _optional(serializers.BooleanField)
    crop = _optional(serializers.BooleanField)
    flip = _optional(serializers.BooleanField)
    standardise = _optional(serializers.BooleanField)
    micro_batches = _optional(serializers.IntegerField)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.pop("no_shuffle", False):
            attrs["shuffle"] = False
        # The job keeps the data set's choices, so that changing them later does not change it.
        return {**getattr(attrs.get("data"), "reading_options", {}), **attrs}


class TrainParams(_FitParams):
    schedule = _optional(serializers.CharField)
    replicas = _optional(serializers.IntegerField)
    recompute = _optional(serializers.JSONField, help_text="true, or stage numbers from 1.")
    checkpoint_seconds = _optional(serializers.FloatField)

    def validate_recompute(self, value: Any) -> Any:
        numbers = serializers.ListField(child=serializers.IntegerField())
        return value if isinstance(value, bool) else numbers.run_validation(value)

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        fit = Fit(**{key: value for key, value in other_options(params).items() if key != "data"})
        check_training(graph, plan, fit)
        _check_data(graph, params["data"], fit, params)


class FederateParams(_FitParams):
    data = DataField(queryset=Dataset.objects.all(), required=False)
    preset = _optional(serializers.CharField)
    clients = _optional(serializers.IntegerField)
    rounds = _optional(serializers.IntegerField)
    clients_per_round = _optional(serializers.IntegerField)
    partition = _optional(serializers.CharField)
    alpha = _optional(serializers.FloatField)
    client_column = _optional(serializers.CharField)
    drop_out = _optional(serializers.FloatField)
    server_optimizer = _optional(serializers.CharField)
    server_learning_rate = _optional(serializers.FloatField)
    server_momentum = _optional(serializers.FloatField)
    average_statistics = _optional(serializers.BooleanField)
    workers = _optional(serializers.IntegerField)

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        data, _, fit = read_options(params)
        check_federation(graph, plan, fit)
        chosen = data.path if isinstance(data, DataFile) else data
        _check_data(graph, chosen, fit, params)


def _check_data(graph: Graph, data: Any, fit: Fit, params: dict[str, Any]) -> None:
    if data == SYNTHETIC:
        return
    if not isinstance(data, Dataset):
        table = BUILTINS[data].outline()
    elif data.facts and _facts_hold(data, params):
        table = Table.from_dict(data.facts)
    elif data.size <= small_data.MOST_BYTES:
        table = small_data.survey(storage.path_of(data.file), data.name, params)
    else:
        return  # The job checks it, before anything else.
    bind(as_resized(table, graph), graph, fit)


def _facts_hold(data: Dataset, params: dict[str, Any]) -> bool:
    """Whether the job will read what the upload read. Version 0.1.0 stored no `contents`."""
    if data.facts["kind"] == "npz":
        return not params.get("sheet")
    is_divided = params.get("client_column") not in (None, *data.ignore_columns)
    same_options = given_options(params) == data.reading_options
    return "contents" in data.facts and same_options and not is_divided
