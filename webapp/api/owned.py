"""API building blocks that show users what they may see, and let them change only their own."""

from typing import Any

from django.db.models import QuerySet
from rest_framework import mixins, serializers, viewsets
from rest_framework.exceptions import NotFound
from rest_framework.request import Request

from webapp.api.permissions import require_owner

# A serializer's values by field, as DRF passes them around.
Values = dict[str, Any]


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
        key, request = serializers.IntegerField().run_validation(data), self.context["request"]
        found = everything.visible_to(request.user).filter(pk=key).first()
        if found is None:
            raise NotFound
        require_owner(request, found)
        return found


class ReadOnlyFlag(serializers.BooleanField):
    """True for what another user has shared."""

    def __init__(self) -> None:
        super().__init__(source="owner_id", read_only=True, help_text=self.__doc__)

    def to_representation(self, value: Any) -> bool:
        return bool(value != self.context["request"].user.pk)


def validated(serializer_class: Any, request: Request) -> Any:
    serializer = serializer_class(data=request.data, context={"request": request})
    serializer.is_valid(raise_exception=True)
    return serializer.validated_data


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
