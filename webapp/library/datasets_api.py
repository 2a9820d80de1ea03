from typing import Any

from django.db import transaction
from django.db.models import Q
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.errors import StagecutError
from partitioner.training.data.builtin import BUILTINS
from partitioner.training.data.file import READING_OPTIONS, DataFile, given_options
from webapp import storage
from webapp.accounts import limits
from webapp.dependents import DeletableViewSet
from webapp.jobs import lifecycle
from webapp.jobs.api import trigger_of
from webapp.jobs.models import Job, JobState
from webapp.jobs.waiting import wait_for
from webapp.library.models import Dataset, DatasetState
from webapp.library.reading_options import ReadingOptions


class DatasetSerializer(ReadingOptions, serializers.ModelSerializer[Dataset]):
    file = serializers.FileField(write_only=True)
    wait = serializers.BooleanField(
        default=True,
        write_only=True,
        help_text="Answer once a worker has read the file, and change nothing if it cannot.",
    )
    state = serializers.ChoiceField(DatasetState.choices, read_only=True)

    class Meta:
        model = Dataset
        fields = (
            *("id", "name", "file", "wait", *READING_OPTIONS),
            *("size", "state", "job", "facts", "created_at"),
        )
        read_only_fields = ("size", "job", "facts")
        extra_kwargs = {"name": {"required": False}}

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if self.instance and "file" in attrs:
            raise serializers.ValidationError({"file": ["Upload a new data set instead."]})
        kept = vars(self.instance) if self.instance else {}
        DataFile("data", **given_options({**kept, **attrs}))  # refuses options that cannot hold
        return attrs

    def create(self, validated_data: dict[str, Any]) -> Dataset:
        request = self.context["request"]
        upload, wait = validated_data.pop("file"), validated_data.pop("wait")
        limits.require_queue_room(request.user.pk)
        limits.require_storage(request.user.pk, upload.size)
        fields = {"name": upload.name[:200], "file": storage.store(upload), **validated_data}
        with transaction.atomic():
            dataset = Dataset.objects.create(owner=request.user, size=upload.size, **fields)
            job = lifecycle.read_dataset(dataset, trigger_of(request))
        try:
            if wait:
                wait_for(job)
        except StagecutError:
            Dataset.objects.filter(job=job).delete()
            raise
        return _current(dataset)

    def update(self, instance: Dataset, validated_data: dict[str, Any]) -> Dataset:
        changes = {key: validated_data[key] for key in READING_OPTIONS if key in validated_data}
        if changes:
            before = {key: getattr(instance, key) for key in (*changes, "facts")}
            job = lifecycle.read_dataset(instance, trigger_of(self.context["request"]), **changes)
            try:
                if validated_data.get("wait", True):
                    wait_for(job)
            except StagecutError:
                Dataset.objects.filter(job=job).update(**before)
                raise
        if "name" in validated_data:
            Dataset.objects.filter(pk=instance.pk).update(name=validated_data["name"])
        return _current(instance)


def _current(dataset: Dataset) -> Dataset:
    found: Dataset = get_object_or_404(Dataset, pk=dataset.pk)
    return found


class BuiltinSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    summary = serializers.CharField()


class DatasetViewSet(mixins.CreateModelMixin, mixins.UpdateModelMixin, DeletableViewSet):
    queryset = Dataset.objects.select_related("job")
    serializer_class = DatasetSerializer
    filterset_fields = ("name",)

    @transaction.atomic
    def perform_destroy(self, instance: Dataset) -> None:
        """A job that has started has read the file, or is reading it."""
        jobs = Job.objects.reading(instance).unfinished()
        for job in jobs.filter(Q(state=JobState.QUEUED) | Q(kind="read_data")):
            lifecycle.cancel(job)
        instance.delete()

    @extend_schema(responses=BuiltinSerializer(many=True))
    @action(detail=False, filter_backends=(), pagination_class=None)
    def builtin(self, request: Request) -> Response:
        """The data sets that a job can name without an upload."""
        return Response(BuiltinSerializer(BUILTINS.values(), many=True).data)
