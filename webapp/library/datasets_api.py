import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.progress import Progress
from partitioner.training.data.builtin import BUILTINS
from partitioner.training.data.file import CHOICES, READING_OPTIONS, DataFile, given_options
from partitioner.training.data.reading import read_file
from partitioner.training.data.table import Needs, Table
from webapp import storage
from webapp.accounts import limits
from webapp.api.owned import OwnedViewSet, StrictSerializer
from webapp.library.models import Dataset


def survey_file(
    path: Path, name: str, options: Mapping[str, Any], needs: Needs | None = None
) -> Table:
    file = DataFile(path, name=name, **given_options(options))
    with tempfile.TemporaryDirectory(dir=settings.FILE_UPLOAD_TEMP_DIR) as folder:
        return read_file(file, Path(folder), needs or Needs(), Progress())


def _text(max_length: int) -> serializers.CharField:
    return serializers.CharField(required=False, allow_blank=True, max_length=max_length)


def _choice(name: str) -> serializers.ChoiceField:
    return serializers.ChoiceField(CHOICES[name], required=False, allow_blank=True)


class ReadingOptions(StrictSerializer):
    """How a file is read. What is left empty is taken from the file."""

    label_column = _text(200)
    ignore_columns = serializers.ListField(child=serializers.CharField(), required=False)
    label_type = _choice("label_type")
    header = serializers.BooleanField(required=False, allow_null=True)
    skip_lines = serializers.IntegerField(
        required=False, allow_null=True, min_value=0, max_value=1_000_000
    )
    delimiter = _choice("delimiter")
    decimal = _choice("decimal")
    encoding = _text(40)
    sheet = _text(200)
    class_folders = _choice("class_folders")


class DatasetSerializer(ReadingOptions, serializers.ModelSerializer[Dataset]):
    file = serializers.FileField(write_only=True)

    class Meta:
        model = Dataset
        fields = ("id", "name", "file", *READING_OPTIONS, "size", "facts", "created_at")
        read_only_fields = ("size", "facts")
        extra_kwargs = {"name": {"required": False}}

    def create(self, validated_data: dict[str, Any]) -> Dataset:
        upload = validated_data.pop("file")
        limits.require_storage(self.context["request"].user.pk, upload.size)
        table = survey_file(Path(upload.temporary_file_path()), upload.name, validated_data)
        fields = {"name": upload.name[:200], "facts": table.to_dict(), **validated_data}
        dataset: Dataset = Dataset.objects.create(
            owner=self.context["request"].user,
            size=upload.size,
            file=storage.store(upload),
            **fields,
        )
        return dataset

    def update(self, instance: Dataset, validated_data: dict[str, Any]) -> Dataset:
        if "file" in validated_data:
            raise serializers.ValidationError({"file": ["Upload a new data set instead."]})
        if validated_data.keys() & set(READING_OPTIONS):
            options = {**vars(instance), **validated_data}
            table = survey_file(storage.path_of(instance.file), instance.name, options)
            validated_data["facts"] = table.to_dict()
        return super().update(instance, validated_data)


class BuiltinSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    summary = serializers.CharField()


class DatasetViewSet(
    mixins.CreateModelMixin, mixins.UpdateModelMixin, mixins.DestroyModelMixin, OwnedViewSet
):
    queryset = Dataset.objects.all()
    serializer_class = DatasetSerializer
    filterset_fields = ("name",)

    @extend_schema(responses=BuiltinSerializer(many=True))
    @action(detail=False, filter_backends=(), pagination_class=None)
    def builtin(self, request: Request) -> Response:
        """The data sets that a job can name without an upload."""
        return Response(BuiltinSerializer(BUILTINS.values(), many=True).data)
