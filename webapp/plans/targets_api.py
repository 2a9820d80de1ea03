from typing import Any

from rest_framework import mixins, serializers, viewsets

from partitioner import targets


class TargetSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    label = serializers.CharField()  # type: ignore[assignment]
    formats = serializers.ListField(child=serializers.CharField())


class TargetViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Any]):
    serializer_class = TargetSerializer
    filter_backends = ()

    def get_queryset(self) -> Any:
        return list(targets.TARGETS.values())
