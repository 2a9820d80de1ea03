from typing import Any, NotRequired, cast

from django.db import models
from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.plan.machine import MachineDict
from partitioner.plan.runtimes import AUTO, RUNTIMES
from partitioner.plan.target import SETTING_NAMES, CustomTarget
from webapp.library.models import Model
from webapp.ownership import Owned


class Placement(TypedDict):
    """Where a stage runs. `custom` is a copy of a saved target's settings."""

    target: str
    custom: NotRequired[MachineDict]


class Purpose(models.TextChoices):
    INFERENCE = "inference"
    TRAINING = "training"
    FEDERATED = "federated"


class SavedPlan(Owned):
    SHARED_THROUGH = "model_id"
    # What the studio estimates it for.
    WORKLOAD = ("purpose", "batch_size", "context", "streams")

    model = models.ForeignKey(Model, models.CASCADE, related_name="plans")
    name = models.CharField(max_length=200)
    document = models.JSONField(help_text="The plan, as a plan file holds it.")
    revision = models.PositiveIntegerField(default=1, help_text="Rises when the stages change.")
    purpose = models.CharField(max_length=20, choices=Purpose, default=Purpose.INFERENCE)
    batch_size = models.PositiveIntegerField(default=1)
    context = models.PositiveIntegerField(null=True, blank=True, help_text="In tokens.")
    streams = models.PositiveIntegerField(null=True, blank=True, help_text="Conversations at once.")
    updated_at = models.DateTimeField(auto_now=True)

    class Meta(Owned.Meta):
        verbose_name = "plan"

    def __str__(self) -> str:
        return self.name

    def require_revision(self, revision: int | None) -> None:
        """Refuse a client that last saw other stages. One that names no revision takes any."""
        if revision not in (None, self.revision):
            raise StagecutError(
                "plan_changed",
                f"The plan was changed elsewhere: it is at revision {self.revision}, not "
                f"{revision}. Read it again, or send no revision to use it as it is.",
                {"revision": self.revision},
            )


class SavedTarget(Owned):
    SETTINGS = tuple(SETTING_NAMES)

    name = models.CharField(max_length=100)
    target = models.CharField(max_length=30)
    threads = models.PositiveIntegerField(null=True, blank=True)
    memory_limit = models.PositiveBigIntegerField(null=True, blank=True, help_text="Bytes.")
    bandwidth_mbps = models.FloatField(null=True, blank=True)
    latency_ms = models.FloatField(default=0, help_text="One way.")
    slowdown = models.FloatField(default=1, help_text="Times slower than the worker's machine.")
    resource = models.CharField(max_length=100, blank=True, help_text="A Ray resource.")
    # A name, as in a plan, so that it outlasts a machine that is removed and added again.
    machine_name = models.CharField(
        max_length=63,
        blank=True,
        help_text="A joined machine. It takes the place of link, slowdown and resource.",
    )

    class Meta(Owned.Meta):
        verbose_name = "target"
        constraints = (
            models.UniqueConstraint(fields=("owner", "name"), name="one_target_per_name"),
        )

    def __str__(self) -> str:
        return self.name

    def as_custom(self) -> CustomTarget:
        return CustomTarget(self.name, self.target, **self._settings())

    def copies(self) -> list[Placement]:
        """What a stage may hold and be up to date. The first is what choosing this gives it."""
        # Auto-split writes the runtime that it chose in place of "auto".
        chosen = [name for name in RUNTIMES if name != AUTO] if self.target == AUTO else []
        machine = cast(MachineDict, {"name": self.name, **self._settings()})
        return [{"target": runtime, "custom": machine} for runtime in (self.target, *chosen)]

    def differs_from(self, stage: Placement) -> bool:
        """Whether a stage of a plan's document holds other settings than these."""
        held = stage["custom"]
        if held.get("machine_name") != (self.machine_name or None):
            return True
        machine = {key: held.get(key) for key in ("name", *self._settings())}
        return {"target": stage["target"], "custom": machine} not in self.copies()

    def _settings(self) -> dict[str, Any]:
        chosen = {key: getattr(self, key) for key in self.SETTINGS}
        if not self.machine_name:  # as a plan leaves it out
            del chosen["machine_name"]
        return {**chosen, "resource": self.resource or None}
