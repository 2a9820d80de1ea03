from dataclasses import asdict
from typing import Any

from django.db import models
from django.urls import reverse
from rest_framework import serializers

from partitioner.plan.plan import Plan
from partitioner.targets.custom import CustomTarget
from webapp.api.owned import OwnedField, StrictSerializer
from webapp.jobs import lifecycle
from webapp.jobs.kinds import KINDS
from webapp.jobs.models import Artifact, Job, JobState, Worker, stale_before
from webapp.plans.models import SavedPlan


class NewJob(StrictSerializer):
    kind = serializers.ChoiceField(list(KINDS))
    plan = OwnedField(queryset=SavedPlan.objects.all())
    params = serializers.DictField(default=dict, help_text="The command's options in snake case.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        params = KINDS[attrs["kind"]](data=attrs["params"], context=self.context)
        if not params.is_valid():
            raise serializers.ValidationError({"params": params.errors})
        values, saved = params.validated_data, attrs["plan"]
        params.check(saved.model.graph, Plan.from_dict(saved.document), values)
        return {**attrs, "params": {key: _plain(value) for key, value in values.items()}}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, CustomTarget):
        return asdict(value)
    return value.pk if isinstance(value, models.Model) else value


class Resumption(StrictSerializer):
    epochs = serializers.IntegerField(required=False, min_value=1, max_value=100_000)
    learning_rate = serializers.FloatField(required=False, min_value=0, max_value=1e9)
    global_clipnorm = serializers.FloatField(required=False, min_value=0, max_value=1e9)


class ArtifactSerializer(serializers.ModelSerializer[Artifact]):
    url = serializers.SerializerMethodField()

    class Meta:
        model = Artifact
        fields = ("name", "url", "sha256", "size")

    def get_url(self, artifact: Artifact) -> str:
        path = reverse("job-artifact", args=[artifact.job_id, artifact.name])
        return str(self.context["request"].build_absolute_uri(path))


class JobSummary(serializers.ModelSerializer[Job]):
    artifacts = ArtifactSerializer(many=True, read_only=True)
    seconds = serializers.FloatField(read_only=True, allow_null=True)

    class Meta:
        model = Job
        fields: tuple[str, ...] = (
            *("id", "kind", "state", "progress", "message", "model", "model_name", "plan"),
            *("params", "error", "artifacts", "cancel_requested", "trigger"),
            *("created_at", "started_at", "finished_at", "seconds"),
        )


class JobSerializer(JobSummary):
    waiting_for = serializers.SerializerMethodField()
    resumable = serializers.SerializerMethodField()

    class Meta(JobSummary.Meta):
        fields = (
            *JobSummary.Meta.fields,
            "waiting_for",
            "resumable",
            "resumes",
            "trained_model",
            "result",
        )

    def get_resumable(self, job: Job) -> bool:
        return lifecycle.can_resume(job)

    def get_waiting_for(self, job: Job) -> str | None:
        if job.state != JobState.QUEUED:
            return None
        if not Worker.objects.filter(heartbeat_at__gte=stale_before()).exists():
            return "Waiting for a worker to start."
        ahead = Job.objects.unfinished().filter(queue=job.queue, pk__lt=job.pk).count()
        return f"Waiting for {ahead} earlier job(s) to finish." if ahead else "About to start."
