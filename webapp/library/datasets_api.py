import tempfile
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
from partitioner.training.data.reading import read_file
from partitioner.training.data.table import Table
from partitioner.training.fit import Fit
from webapp import storage
from webapp.accounts import limits
from webapp.api.owned import OwnedViewSet, StrictSerializer
from webapp.library.models import Dataset

CSV_OPTIONS = ("label_column", "ignore_columns")


def survey_file(path: Path, name: str, options: dict[str, Any]) -> Table:
    fit = Fit(**{key: options[key] for key in CSV_OPTIONS if options.get(key)})
    with tempfile.TemporaryDirectory(dir=settings.FILE_UPLOAD_TEMP_DIR) as folder:
        return read_file(path, name, Path(folder), fit, None, Progress())


class DatasetSerializer(StrictSerializer, serializers.ModelSerializer[Dataset]):
    file = serializers.FileField(write_only=True)
    ignore_columns = serializers.ListField(child=serializers.CharField(), required=False)

    class Meta:
        model = Dataset
        fields = ("id", "name", "file", *CSV_OPTIONS, "size", "facts", "created_at")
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
        if validated_data.keys() & set(CSV_OPTIONS):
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
