"""The data sets that a new job names."""

from dataclasses import replace
from typing import Any

from rest_framework import serializers

from partitioner.data.binding import bind
from partitioner.data.builtin import BUILTINS, SYNTHETIC
from partitioner.data.file import given_options
from partitioner.data.reading import as_resized, needs_of, require_no_text
from partitioner.data.table import Table
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.operations.train import Learning
from partitioner.spec import Options
from partitioner.training.head import head_for
from partitioner.wording import name_some
from webapp import storage
from webapp.api.owned import OwnedField
from webapp.library import small_data
from webapp.library.models import Dataset, DatasetState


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


def check_data(graph: Graph, spec: Learning) -> None:
    """Refuse data that does not fit the model, where that is quick to tell."""
    data: Any = spec.data
    params = dict(spec)
    if data == SYNTHETIC:
        return
    # An upload was read without the model, whose columns decide which are taken.
    needs = replace(needs_of(graph), image_shape=None)
    if not isinstance(data, Dataset):
        table = BUILTINS[data].outline()
    elif data.facts and _facts_hold(data, params) and not needs.columns:
        table = Table.from_dict(data.facts)
    elif data.size <= small_data.MOST_BYTES:
        table = small_data.survey(storage.path_of(data.file), data.name, params, needs)
    else:
        return  # The job checks it, before anything else.
    require_no_text(table, getattr(data, "name", data), needs)
    if spec.new_head:
        head_for(graph, table, spec)
    bind(as_resized(table, graph), graph, spec, [] if spec.new_head else None)


def _facts_hold(data: Dataset, params: Options) -> bool:
    """Whether the job will read what the upload read. Version 0.1.0 stored no `contents`."""
    if data.facts["kind"] == "npz":
        return not params.get("sheet")
    is_divided = params.get("client_column") not in (None, *data.ignore_columns)
    same_options = given_options(params) == data.reading_options
    return "contents" in data.facts and same_options and not is_divided
