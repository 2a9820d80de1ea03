from django.db import models

from partitioner.targets.custom import CustomTarget
from webapp.library.models import Model
from webapp.ownership import Owned


class SavedPlan(Owned):
    SHARED_THROUGH = "model_id"

    model = models.ForeignKey(Model, models.CASCADE, related_name="plans")
    name = models.CharField(max_length=200)
    document = models.JSONField(help_text="The plan, as a plan file holds it.")
    updated_at = models.DateTimeField(auto_now=True)

    class Meta(Owned.Meta):
        verbose_name = "plan"

    def __str__(self) -> str:
        return self.name


class SavedTarget(Owned):
    SETTINGS = ("threads", "memory_limit", "bandwidth_mbps", "latency_ms", "slowdown", "resource")

    name = models.CharField(max_length=100)
    target = models.CharField(max_length=30)
    threads = models.PositiveIntegerField(null=True, blank=True)
    memory_limit = models.PositiveBigIntegerField(null=True, blank=True, help_text="Bytes.")
    bandwidth_mbps = models.FloatField(null=True, blank=True)
    latency_ms = models.FloatField(default=0, help_text="One way.")
    slowdown = models.FloatField(default=1, help_text="Times slower than the worker's machine.")
    resource = models.CharField(max_length=100, blank=True, help_text="A Ray resource.")

    class Meta(Owned.Meta):
        verbose_name = "target"
        constraints = (
            models.UniqueConstraint(fields=("owner", "name"), name="one_target_per_name"),
        )

    def __str__(self) -> str:
        return self.name

    def as_custom(self) -> CustomTarget:
        chosen = {key: getattr(self, key) for key in self.SETTINGS}
        return CustomTarget(self.name, self.target, **{**chosen, "resource": self.resource or None})
