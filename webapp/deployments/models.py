from typing import Self, cast

from django.db import models

from partitioner.execution.bundle.manifest import Manifest
from webapp.jobs.models import Job, Worker
from webapp.ownership import Owned, OwnedQuerySet


class DeploymentState(models.TextChoices):
    STARTING = "starting"
    READY = "ready"
    FAILED = "failed"
    STOPPED = "stopped"


ACTIVE = (DeploymentState.STARTING, DeploymentState.READY)


class DeploymentQuerySet(OwnedQuerySet["Deployment"]):
    def active(self) -> Self:
        return self.filter(state__in=ACTIVE)

    def with_presence(self) -> Self:
        online = Worker.online().filter(name=models.OuterRef("worker"))
        return self.annotate(has_worker=models.Exists(online))


class Deployment(Owned):
    """What should run. The worker that has claimed it fills in how it is reached."""

    name = models.CharField(max_length=63)
    job = models.ForeignKey(Job, models.CASCADE, related_name="deployments")
    context = models.PositiveIntegerField(null=True, blank=True)
    streams = models.PositiveIntegerField(null=True, blank=True)
    needs = models.TextField(blank=True, help_text="What its worker must offer, as ,a,b,")

    state = models.CharField(
        max_length=20, choices=DeploymentState, default=DeploymentState.STARTING
    )
    message = models.TextField(blank=True)
    error = models.JSONField(null=True)
    trace = models.TextField(blank=True, help_text="For administrators only.")
    attempt = models.PositiveIntegerField(default=0)
    lost_attempts = models.PositiveIntegerField(default=0, help_text="Since it was last ready.")
    worker = models.CharField(max_length=200, blank=True)
    ready_at = models.DateTimeField(null=True, help_text="The last time that it became ready.")
    front = models.JSONField(null=True, help_text="The address and secret of this attempt.")

    objects = DeploymentQuerySet.as_manager()  # type: ignore[misc]
    has_worker: bool

    class Meta(Owned.Meta):
        constraints = (
            models.UniqueConstraint(fields=("owner", "name"), name="one_deployment_per_name"),
        )

    def __str__(self) -> str:
        return self.name

    @property
    def manifest(self) -> Manifest:
        return cast(Manifest, self.job.result)

    @property
    def state_now(self) -> str:
        """If all workers are gone, none has said so in the row. It needs `with_presence`."""
        is_orphan = self.state in ACTIVE and not self.has_worker
        return DeploymentState.STARTING if is_orphan else self.state
