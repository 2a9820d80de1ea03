from pathlib import Path
from typing import Annotated, Any

from django.db import transaction
from django.db.models import Q
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.data.builtin import BUILTINS
from partitioner.data.file import READING_OPTIONS, DataFile, given_options
from partitioner.data.table import DataFacts
from partitioner.errors import StagecutError
from partitioner.spec import Options
from webapp import storage
from webapp.accounts import limits
from webapp.api.owned import Values
from webapp.api.schema import json_field
from webapp.api.updating import EditableViewSet
from webapp.jobs import lifecycle, submitting
from webapp.jobs.api import trigger_of
from webapp.jobs.models import Job, JobState
from webapp.jobs.waiting import wait_for
from webapp.library import small_data
from webapp.library.models import Dataset, DatasetState, option_fields
from webapp.library.reading_options import ReadingOptions

NoFacts = Annotated[dict[str, None], Field(max_length=0, description="It has not been read.")]


class DatasetSerializer(ReadingOptions):
    file = serializers.FileField(write_only=True)
    wait = serializers.BooleanField(
        default=True,
        write_only=True,
        help_text="Answer once the file is read, and change nothing if it cannot.",
    )
    state = serializers.ChoiceField(DatasetState.choices, read_only=True)
    facts = json_field(DataFacts | NoFacts, read_only=True)
    error = serializers.SerializerMethodField(help_text="Why its latest reading failed.")
    tried_options = ReadingOptions(
        read_only=True, allow_null=True, help_text="Of a reading that is under way or has failed."
    )

    class Meta:
        model = Dataset
        fields = (
            *("id", "name", "file", "wait", *READING_OPTIONS),
            *("size", "state", "job", "error", "tried_options", "facts", "created_at"),
        )
        read_only_fields = ("size", "job")
        extra_kwargs = {**ReadingOptions.Meta.extra_kwargs, "name": {"required": False}}

    def validate(self, attrs: Values) -> Values:
        if self.instance and "file" in attrs:
            raise serializers.ValidationError({"file": ["Upload a new data set instead."]})
        kept = _latest_options(self.instance) if self.instance else {}
        DataFile("data", **given_options({**kept, **attrs}))  # refuses options that cannot hold
        return attrs

    def create(self, validated_data: Values) -> Dataset:
        request = self.context["request"]
        upload, wait = validated_data.pop("file"), validated_data.pop("wait")
        limits.require_storage(request.user.pk, upload.size)
        fields = {"name": upload.name[:200], "size": upload.size, **validated_data}
        dataset = Dataset(owner=request.user, **fields)
        if wait and upload.size <= small_data.MOST_BYTES:
            path = Path(upload.temporary_file_path())
            dataset.facts = small_data.survey(path, upload.name, fields).to_dict()
        dataset.file = storage.store(upload)
        with transaction.atomic():
            dataset.save()
            if dataset.facts:
                return _current(dataset)
            job = submitting.read_dataset(dataset, fields, trigger_of(request))
        try:
            if wait:
                wait_for(job)
        except StagecutError:
            Dataset.objects.filter(job=job).delete()
            raise
        return _current(dataset)

    def update(self, instance: Dataset, validated_data: Values) -> Dataset:
        if validated_data.keys() & set(READING_OPTIONS):
            options = {**_latest_options(instance), **validated_data}
            self._read_again(instance, options, validated_data.get("wait", True))
        if "name" in validated_data:
            Dataset.objects.filter(pk=instance.pk).update(name=validated_data["name"])
        return _current(instance)

    def _read_again(self, dataset: Dataset, options: Options, wait: bool) -> None:
        row, fields = Dataset.objects.filter(pk=dataset.pk), option_fields(options)
        if wait and dataset.size <= small_data.MOST_BYTES:
            table = small_data.survey(storage.path_of(dataset.file), dataset.name, options)
            with transaction.atomic():
                submitting.stop_reading(dataset)
                row.update(job=None, facts=table.to_dict(), **fields)
            return
        job = submitting.read_dataset(dataset, options, trigger_of(self.context["request"]))
        if wait:
            wait_for(job)
        else:
            # With no good reading to protect, the next try can build on these options.
            row.filter(job=job, facts={}).update(**fields)

    def get_error(self, dataset: Dataset) -> str | None:
        return dataset.job.error["detail"] if dataset.job and dataset.job.error else None


def _latest_options(dataset: Dataset) -> Options:
    """A change builds on a reading that is under way, and not on one that failed."""
    under_way = dataset.tried_options if dataset.state == DatasetState.READING else None
    return under_way or dataset.reading_options


def _current(dataset: Dataset) -> Dataset:
    found: Dataset = get_object_or_404(Dataset, pk=dataset.pk)
    return found


class BuiltinDataSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    summary = serializers.CharField()


class DatasetViewSet(mixins.CreateModelMixin, EditableViewSet):
    queryset = Dataset.objects.select_related("job")
    serializer_class = DatasetSerializer
    filterset_fields = ("name",)

    def current_values(self) -> Values:
        return super().current_values() | option_fields(_latest_options(self.get_object()))

    def perform_update(self, serializer: Any) -> None:
        if self.is_conditional:
            # No worker could see the job before the transaction ends.
            serializer.save(wait=False)
        else:
            serializer.save()

    def perform_destroy(self, instance: Dataset) -> None:
        """A job that has started has read the file, or is reading it."""
        jobs = Job.objects.reading(instance).unfinished()
        for job in jobs.filter(Q(state=JobState.QUEUED) | Q(kind="read_data")):
            lifecycle.cancel(job)
        instance.delete()

    @extend_schema(responses=BuiltinDataSerializer(many=True))
    @action(detail=False, filter_backends=(), pagination_class=None)
    def builtin(self, request: Request) -> Response:
        """The data sets that a job can name without an upload."""
        return Response(BuiltinDataSerializer(BUILTINS.values(), many=True).data)
