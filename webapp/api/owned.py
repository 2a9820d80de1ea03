"""API building blocks that show users nothing but their own objects."""

from typing import Any

from django.db.models import QuerySet
from rest_framework import mixins, serializers, viewsets
from rest_framework.exceptions import NotFound


class OwnedViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Any]):
    lookup_value_regex = r"\d{1,18}"
    http_method_names = ["get", "post", "patch", "delete", "head", "options"]

    def get_queryset(self) -> QuerySet[Any]:
        everything: Any = super().get_queryset()
        visible: QuerySet[Any] = everything.visible_to(self.request.user)
        return visible


class OwnedField(serializers.PrimaryKeyRelatedField[Any]):
    """The id of one of the user's objects. Another user's is a 404, as in a URL."""

    def to_internal_value(self, data: Any) -> Any:
        everything: Any = self.get_queryset()
        key = serializers.IntegerField().run_validation(data)
        found = everything.visible_to(self.context["request"].user).filter(pk=key).first()
        if found is None:
            raise NotFound
        return found


class StrictSerializer(serializers.Serializer[Any]):
    """Refuses unknown keys, so that a misspelt option is not silently ignored."""

    def to_internal_value(self, data: Any) -> Any:
        values = super().to_internal_value(data)
        if unknown := sorted(set(data) - set(self.fields)):
            known = ", ".join(self.fields) or "none"
            raise serializers.ValidationError(
                {key: [f"Unknown. Known: {known}."] for key in unknown}
            )
        return values
