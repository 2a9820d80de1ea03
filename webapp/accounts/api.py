from datetime import datetime
from typing import Any

from django.utils import timezone
from rest_framework import generics, mixins, permissions, serializers

from webapp.accounts import limits
from webapp.accounts.models import Token
from webapp.api.owned import OwnedViewSet, StrictSerializer, Values


class TokenSerializer(StrictSerializer, serializers.ModelSerializer[Token]):
    secret = serializers.CharField(read_only=True, allow_null=True, help_text="Given only once.")
    expired = serializers.BooleanField(read_only=True, help_text="By the server's clock.")

    class Meta:
        model = Token
        fields = (
            *("id", "name", "prefix", "secret", "read_only"),
            *("expires_at", "expired", "created_at", "last_used_at"),
        )

    def validate_expires_at(self, moment: datetime | None) -> datetime | None:
        if moment and moment <= timezone.now():
            raise serializers.ValidationError("That is in the past. Give a later time, or none.")
        return moment

    def create(self, validated_data: Values) -> Token:
        request = self.context["request"]
        # A token cannot make one that outlives it.
        ends = (validated_data.pop("expires_at", None), getattr(request.auth, "expires_at", None))
        expires_at = min(filter(None, ends), default=None)
        token, secret = Token.issue(request.user, expires_at=expires_at, **validated_data)
        token.__dict__["secret"] = secret
        return token


class TokenViewSet(mixins.CreateModelMixin, mixins.DestroyModelMixin, OwnedViewSet):
    queryset = Token.objects.all()
    serializer_class = TokenSerializer


class AccountSerializer(serializers.Serializer[Any]):
    username = serializers.CharField()
    is_administrator = serializers.BooleanField()
    storage_used = serializers.IntegerField(help_text="Bytes.")
    storage_limit = serializers.IntegerField(help_text="Bytes.")
    queue_limit = serializers.IntegerField()
    deployment_limit = serializers.IntegerField(help_text="How many may run at once.")


class AccountView(generics.RetrieveAPIView[Any]):
    """Who you are, and your limits."""

    serializer_class = AccountSerializer
    permission_classes = (permissions.IsAuthenticated,)

    def get_object(self) -> dict[str, str | int]:
        user = self.request.user
        return {
            "username": user.get_username(),
            "is_administrator": user.is_superuser,
            "storage_used": limits.storage_used(user.pk),
            "storage_limit": limits.storage_limit(user.pk),
            "queue_limit": limits.queue_limit(user.pk),
            "deployment_limit": limits.deployment_limit(user.pk),
        }
