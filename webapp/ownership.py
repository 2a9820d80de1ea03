"""What a user makes is theirs alone. A shared model can be read, with its plans and jobs."""

from typing import Any, ClassVar, Self, TypeVar

from django.apps import apps
from django.conf import settings
from django.db import models

_Row = TypeVar("_Row", bound=models.Model)


class OwnedQuerySet(models.QuerySet[_Row]):
    def owned_by(self, user: Any) -> Self:
        return self.filter(owner=user) if user.is_authenticated else self.none()

    def visible_to(self, user: Any) -> Self:
        field = getattr(self.model, "SHARED_THROUGH", None)
        if field is None or not user.is_authenticated:
            return self.owned_by(user)
        shares = apps.get_model("library.Model").readers.through.objects.filter(user=user)
        return self.filter(
            models.Q(owner=user) | models.Q(**{f"{field}__in": shares.values("model_id")})
        )

    def viewers(self) -> dict[int, set[int]]:
        """`visible_to` the other way round: for each row's id, the ids of all who may see it."""
        field = getattr(self.model, "SHARED_THROUGH", None)
        paths = {None: [], "pk": ["readers"], "model_id": ["model__readers"]}[field]
        viewers: dict[int, set[int]] = {}
        for pk, *users in self.values_list("pk", "owner", *paths):
            viewers.setdefault(pk, set()).update(filter(None, users))
        return viewers


class Owned(models.Model):
    # The field that holds the id of the model whose readers may see this row.
    SHARED_THROUGH: ClassVar[str | None] = None

    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)

    objects = OwnedQuerySet.as_manager()

    class Meta:
        abstract = True
        ordering = ("-id",)
