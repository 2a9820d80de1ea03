from typing import Any

from rest_framework import mixins, serializers

from partitioner.bundle.samples import describe_arrays
from webapp import storage
from webapp.api.owned import OwnedViewSet
from webapp.library.models import Dataset


class DatasetSerializer(serializers.ModelSerializer[Dataset]):
    file = serializers.FileField(write_only=True)

    class Meta:
        model = Dataset
        fields = ("id", "name", "file", "size", "facts", "created_at")
        read_only_fields = ("size", "facts")
        extra_kwargs = {"name": {"required": False}}

    def create(self, validated_data: dict[str, Any]) -> Dataset:
        upload = validated_data["file"]
        dataset: Dataset = Dataset.objects.create(
            owner=self.context["request"].user,
            name=validated_data.get("name") or upload.name[:200],
            facts={"arrays": describe_arrays(upload.temporary_file_path())},
            size=upload.size,
            file=storage.store(upload),
        )
        return dataset

    def update(self, instance: Dataset, validated_data: dict[str, Any]) -> Dataset:
        if "file" in validated_data:
            raise serializers.ValidationError({"file": ["Upload a new data set instead."]})
        return super().update(instance, validated_data)


class DatasetViewSet(
    mixins.CreateModelMixin, mixins.UpdateModelMixin, mixins.DestroyModelMixin, OwnedViewSet
):
    queryset = Dataset.objects.all()
    serializer_class = DatasetSerializer
    filterset_fields = ("name",)
