"""Who may read a model."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from webapp.api.owned import StrictSerializer, Values
from webapp.library.models import Model


class ReaderField(serializers.SlugRelatedField[User]):
    """A user's name. A deactivated user may stay a reader, and cannot become one."""

    default_error_messages = {"does_not_exist": "There is no user '{value}'. Check the spelling."}

    def __init__(self, **options: Any) -> None:
        super().__init__("username", queryset=User.objects.all(), **options)

    def to_internal_value(self, data: Any) -> User:
        user: User = super().to_internal_value(serializers.CharField().run_validation(data))
        model: Any = self.root.instance
        if not user.is_active and not model.readers.contains(user):
            raise serializers.ValidationError(
                f"The user '{user.username}' is deactivated. Leave them out, or ask an "
                "administrator."
            )
        return user


class Readers(serializers.Serializer[Model]):
    readers = ReaderField(many=True)


class ReaderChanges(StrictSerializer):
    add = ReaderField(many=True, default=list)
    # Plain names, since one that is gone altogether is as good as removed.
    remove = serializers.ListField(child=serializers.CharField(), default=list)

    def validate(self, attrs: Values) -> Values:
        for user in attrs["add"]:
            if user.username in attrs["remove"]:
                raise serializers.ValidationError(
                    f"'{user.username}' is both in 'add' and in 'remove'. Choose one."
                )
        return attrs


class SharingMixin:
    get_object: Callable[[], Model]

    @extend_schema(request=ReaderChanges, responses=Readers)
    @action(detail=True, methods=["post"])
    def readers(self, request: Request, pk: str) -> Response:
        """Add and remove readers. The others stay as they are, whoever changed them meanwhile."""
        model = self.get_object()
        changes = ReaderChanges(model, data=request.data)
        changes.is_valid(raise_exception=True)
        removed = set(changes.validated_data["remove"])
        with transaction.atomic():
            model.readers.remove(
                *(user for user in model.readers.all() if user.username in removed)
            )
            model.readers.add(*changes.validated_data["add"])
        return Response(Readers(model).data)
