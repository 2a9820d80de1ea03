from datetime import datetime, timedelta
from typing import Any, Self

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.text import slugify

from partitioner.operations import JOBS
from partitioner.spec import Role
from webapp.library.models import Dataset, Model
from webapp.ownership import Owned, OwnedQuerySet
from webapp.plans.models import SavedPlan


class JobState(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (JobState.QUEUED, JobState.RUNNING)
# Names of artifacts: what a partition wrote, and the file that it is tried on.
BUNDLE_NAME, TRIED_NAME = "bundle.zip", "input"
# The parameters that hold an uploaded data set's id, or a built-in one's name.
DATA_PARAMS = sorted({name for job in JOBS.values() for name in job.Spec.marked(Role.DATA)})


class JobQuerySet(OwnedQuerySet["Job"]):
    def unfinished(self) -> Self:
        return self.filter(state__in=UNFINISHED)

    def reading(self, dataset: Dataset) -> Self:
        named = (models.Q(**{f"params__{key}": dataset.pk}) for key in DATA_PARAMS)
        return self.filter(models.Q(*named, _connector="OR"), owner=dataset.owner_id)


class Job(Owned):
    """A job outlives its model and plan, so it keeps a copy of what it needs from them."""

    SHARED_THROUGH = "model_id"

    kind = models.CharField(max_length=20)
    queue = models.CharField(max_length=20)
    trigger = models.CharField(max_length=20)
    model = models.ForeignKey(Model, models.SET_NULL, null=True, related_name="jobs")
    model_name = models.CharField(max_length=200)
    plan = models.ForeignKey(SavedPlan, models.SET_NULL, null=True, related_name="jobs")
    plan_name = models.CharField(max_length=200, blank=True)
    plan_document = models.JSONField(null=True)
    stages = models.JSONField(default=list, help_text="Its plan in brief, with named cuts.")
    params = models.JSONField(default=dict)
    data_files = models.JSONField(default=dict, help_text="Name and digest of data sets, by id.")
    data_options = models.JSONField(default=dict, help_text="How each is read, by parameter.")
    samples_name = models.CharField(
        max_length=200, blank=True, help_text="Of its model's own samples, if it ran on them."
    )
    new_weights = models.CharField(
        max_length=64, blank=True, help_text="What its model gets if this import succeeds."
    )
    reading = models.CharField(max_length=16, blank=True, help_text="Its model's, when it ran.")
    input_shapes = models.JSONField(
        default=dict, help_text="Those given to its model, when it ran."
    )
    needs = models.TextField(blank=True, help_text="What its worker must offer, as ,a,b,")
    idempotency_key = models.CharField(max_length=200, blank=True)
    request_digest = models.CharField(max_length=64, blank=True)
    resumes = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")
    earlier_history = models.JSONField(null=True, help_text="Up to the checkpoint that it resumes.")

    state = models.CharField(max_length=20, choices=JobState, default=JobState.QUEUED)
    progress = models.FloatField(default=0)
    message = models.TextField(blank=True)
    cancel_requested = models.BooleanField(default=False)
    attempt = models.PositiveIntegerField(default=0)
    lost_attempts = models.PositiveIntegerField(default=0)
    worker = models.CharField(max_length=200, blank=True)
    last_seq = models.PositiveIntegerField(default=0)
    heartbeat_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    paused_seconds = models.FloatField(default=0, help_text="Between its attempts.")

    result = models.JSONField(null=True)
    new_model = models.ForeignKey(Model, models.SET_NULL, null=True, related_name="+")
    error = models.JSONField(null=True)
    trace = models.TextField(blank=True, help_text="For administrators only.")

    objects = JobQuerySet.as_manager()  # type: ignore[misc]

    class Meta(Owned.Meta):
        indexes = (models.Index(fields=("state", "queue")), models.Index(fields=("owner", "-id")))
        constraints = (
            models.UniqueConstraint(
                fields=("owner", "idempotency_key"),
                condition=~models.Q(idempotency_key=""),
                name="one_job_per_key",
            ),
        )

    def __str__(self) -> str:
        return f"Job {self.pk}: {self.kind} {self.model_name}"

    def file_name(self, name: str) -> str:
        return f"{slugify(self.model_name.replace('.', '-'))[:60] or 'model'}-{self.pk}-{name}"

    @property
    def plan_changed(self) -> bool:
        """Whether the plan that it ran has been edited or deleted since."""
        return (
            bool(self.plan_document) and getattr(self.plan, "document", None) != self.plan_document
        )

    @property
    def seconds(self) -> float | None:
        """How long it has run, over all attempts."""
        if self.started_at is None:
            return None
        end = self.finished_at or timezone.now()
        return (end - self.started_at).total_seconds() - self.paused_until(end)

    def paused_until(self, moment: datetime) -> float:
        """A job that is queued again has paused since its last heartbeat."""
        if self.state != JobState.QUEUED or self.heartbeat_at is None:
            return self.paused_seconds
        return self.paused_seconds + (moment - self.heartbeat_at).total_seconds()


class Event(models.Model):
    """Numbered per job, so that a client can ask for exactly what it has not seen."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="events")
    seq = models.PositiveIntegerField()
    type = models.CharField(max_length=20)
    data = models.JSONField()
    at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ("seq",)
        constraints = (models.UniqueConstraint(fields=("job", "seq"), name="one_event_per_number"),)

    def __str__(self) -> str:
        return f"{self.seq}: {self.type}"

    def to_message(self) -> dict[str, Any]:
        return {**self.data, "seq": self.seq, "type": self.type, "at": self.at.isoformat()}


class Artifact(models.Model):
    job = models.ForeignKey(Job, models.CASCADE, related_name="artifacts")
    name = models.CharField(max_length=200)
    sha256 = models.CharField(max_length=64, db_index=True)
    size = models.BigIntegerField()

    class Meta:
        ordering = ("id",)
        constraints = (
            models.UniqueConstraint(fields=("job", "name"), name="one_artifact_per_name"),
        )

    def __str__(self) -> str:
        return self.name

    @property
    def contents(self) -> list[tuple[str, str]]:
        """The stored files that make it up, in order, each as its `member` and its digest."""
        return list(self.segments.values_list("member", "sha256")) or [("", self.sha256)]


class Segment(models.Model):
    """A zip that holds large files is stored in segments, so that those are shared and linked."""

    artifact = models.ForeignKey(Artifact, models.CASCADE, related_name="segments")
    member = models.CharField(max_length=200, blank=True, help_text="If it is one file of the zip.")
    sha256 = models.CharField(max_length=64, db_index=True)
    size = models.BigIntegerField()

    class Meta:
        ordering = ("id",)

    def __str__(self) -> str:
        return self.member or self.sha256


class Worker(models.Model):
    name = models.CharField(max_length=200, unique=True)
    cores = models.PositiveIntegerField()
    abilities = models.JSONField(default=list, help_text="Its targets, and 'ray' with a cluster.")
    heartbeat_at = models.DateTimeField()

    class Meta:
        ordering = ("name",)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def online(cls) -> models.QuerySet["Worker"]:
        return cls.objects.filter(heartbeat_at__gte=stale_before())

    @classmethod
    def abilities_online(cls) -> set[str]:
        return set().union(*cls.online().values_list("abilities", flat=True))


def stale_before() -> Any:
    """Whatever last beat before this moment is taken for dead."""
    return timezone.now() - timedelta(seconds=settings.STALE_SECONDS)
