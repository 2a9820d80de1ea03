from django.db import models

from webapp.library.models import Model
from webapp.ownership import Owned


class SavedPlan(Owned):
    model = models.ForeignKey(Model, models.CASCADE, related_name="plans")
    name = models.CharField(max_length=200)
    document = models.JSONField(help_text="The plan, as a plan file holds it.")
    updated_at = models.DateTimeField(auto_now=True)

    class Meta(Owned.Meta):
        verbose_name = "plan"

    def __str__(self) -> str:
        return self.name
