from typing import Any

from django.db.models import Q
from django.urls import reverse
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from partitioner.operations import JOBS
from partitioner.plan.plan import Plan
from partitioner.runtime.answers import DEFAULT_TOP
from partitioner.targets.availability import offered_elsewhere
from partitioner.wording import name_some, plural
from webapp.api.owned import OwnedField, ReadOnlyFlag, StrictSerializer, Values
from webapp.api.schema import Error, json_field, typed
from webapp.jobs import broker, submitting
from webapp.jobs.abilities import CLUSTER, MACHINES
from webapp.jobs.models import Artifact, Job, JobState, Worker
from webapp.jobs.params import as_json, read_params
from webapp.jobs.setup import JobSetup, setup_of
from webapp.library.reading import has_changed_since, require_reading
from webapp.library.serializers import ReadingField
from webapp.plans.models import SavedPlan
from webapp.plans.serializers import RevisionField


class NewJob(StrictSerializer):
    kind = serializers.ChoiceField(list(JOBS))
    plan = OwnedField(queryset=SavedPlan.objects.all())
    revision = RevisionField()
    reading = ReadingField()
    params = serializers.DictField(default=dict, help_text="The options of this kind of job.")

    def validate(self, attrs: Values) -> Values:
        # The job gets the document of this very row, so no later save can slip in.
        attrs["plan"].require_revision(attrs.get("revision"))
        require_reading(attrs["plan"].model, attrs.get("reading"))
        graph, plan = attrs["plan"].model.graph, Plan.from_dict(attrs["plan"].document)
        with offered_elsewhere(Worker.abilities_online()):
            spec, names = read_params(
                JOBS[attrs["kind"]].Spec, attrs["params"], graph, plan, self.context
            )
        return {**attrs, "spec": spec, "names": names, "params": as_json(spec, names)}


class Resumption(StrictSerializer):
    epochs = serializers.IntegerField(required=False, min_value=1, max_value=100_000)
    rounds = serializers.IntegerField(required=False, min_value=1, max_value=100_000)
    learning_rate = serializers.FloatField(required=False, min_value=0, max_value=1e9)
    global_clipnorm = serializers.FloatField(required=False, min_value=0, max_value=1e9)


class Trial(StrictSerializer):
    file = serializers.FileField(
        required=False, help_text="A picture, a zip of pictures, a table, text or an .npz file."
    )
    text = serializers.CharField(required=False, max_length=100_000)
    top = serializers.IntegerField(default=DEFAULT_TOP, min_value=1, max_value=100)

    def validate(self, attrs: Values) -> Values:
        if ("file" in attrs) == ("text" in attrs):
            raise serializers.ValidationError("Send either a multipart 'file' or a 'text'.")
        return attrs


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
    error = json_field(Error | None, read_only=True)
    read_only = ReadOnlyFlag()  # type: ignore[assignment]
    setup = serializers.SerializerMethodField()

    class Meta:
        model = Job
        fields: tuple[str, ...] = (
            *("id", "kind", "state", "progress", "message", "model", "model_name", "plan"),
            *("params", "error", "artifacts", "cancel_requested", "trigger", "read_only"),
            *("created_at", "started_at", "finished_at", "seconds", "setup", "resumes"),
        )

    @extend_schema_field(typed(JobSetup))
    def get_setup(self, job: Job) -> JobSetup:
        return setup_of(job)


def waiting_for_worker(needed: str) -> str | None:
    """Unless one that offers all of ,a,b, is online."""
    offers = list(Worker.online().values_list("abilities", flat=True))
    if not offers:
        return "Waiting for a worker to start."
    needs = set(needed.split(",")) - {""}
    missing = min((needs.difference(offer) for offer in offers), key=len)
    if MACHINES in missing:
        return "Waiting for a worker that listens for machines. See the Machines page."
    if CLUSTER in missing:
        return "Waiting for a worker that has a Ray cluster (STAGECUT_RAY_ADDRESS)."
    if missing:
        return f"Waiting for a worker that can run {name_some(sorted(missing))}."
    return None


class JobSerializer(JobSummary):
    waiting_for = serializers.SerializerMethodField()
    resumable = serializers.SerializerMethodField()
    resumed_by = serializers.SerializerMethodField(help_text="The jobs that go on from this one.")
    earlier_history = json_field(
        dict[str, list[float | None]] | None,
        read_only=True,
        help_text="Of a resumed job: the epochs or rounds that were done before it.",
    )
    model_changed = serializers.SerializerMethodField()
    plan_changed = serializers.BooleanField(read_only=True)
    input_shapes = json_field(dict[str, list[int]], read_only=True)
    result = json_field(Any, read_only=True)

    class Meta(JobSummary.Meta):
        fields = (
            *JobSummary.Meta.fields,
            *(
                "waiting_for",
                "resumable",
                "resumed_by",
                "earlier_history",
                "reading",
                "input_shapes",
            ),
            *("model_changed", "plan_changed", "new_model", "result"),
        )

    def get_resumable(self, job: Job) -> bool:
        return submitting.can_resume(job)

    def get_resumed_by(self, job: Job) -> list[int]:
        return list(Job.objects.filter(resumes=job).order_by("id").values_list("pk", flat=True))

    def get_model_changed(self, job: Job) -> bool:
        return has_changed_since(job)

    def get_waiting_for(self, job: Job) -> str | None:
        if job.state != JobState.QUEUED:
            return None
        if reason := waiting_for_worker(job.needs):
            return reason
        before = Q(queue=job.queue) | Q(kind="import", model=job.model_id)
        ahead = Job.objects.unfinished().filter(before, pk__lt=job.pk).count()
        ahead = max(0, ahead + 1 - broker.LANES.get(job.queue, 1))
        return f"Waiting for {plural(ahead, 'earlier job')} to end." if ahead else "About to start."


class WorkerSerializer(serializers.ModelSerializer[Worker]):
    abilities = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Worker
        fields = ("name", "cores", "abilities", "heartbeat_at")


class Equivalents(serializers.Serializer[Any]):
    command = serializers.CharField(help_text="The same job without a server.")
    curl = serializers.CharField()
