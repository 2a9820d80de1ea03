from typing import Any

from rest_framework import mixins, serializers

from webapp.accounts.models import Token
from webapp.api.owned import OwnedViewSet


class TokenSerializer(serializers.ModelSerializer[Token]):
    secret = serializers.CharField(read_only=True, allow_null=True, help_text="Given only once.")

    class Meta:
        model = Token
        fields = ("id", "name", "prefix", "secret", "created_at", "last_used_at")

    def create(self, validated_data: dict[str, Any]) -> Token:
        token, secret = Token.issue(self.context["request"].user, **validated_data)
        token.__dict__["secret"] = secret
        return token


class TokenViewSet(mixins.CreateModelMixin, mixins.DestroyModelMixin, OwnedViewSet):
    queryset = Token.objects.all()
    serializer_class = TokenSerializer
