from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.graph.fitting import FedPort
from partitioner.operations.serve import check_name
from webapp.api.owned import OwnedField, StrictSerializer
from webapp.api.schema import Error, json_field, typed
from webapp.deployments.models import ACTIVE, Deployment, DeploymentState
from webapp.jobs.models import Job
from webapp.jobs.serializers import waiting_for_worker

_MOST_STREAMS = 64


class Endpoints(TypedDict):
    """Where to post: by the Open Inference Protocol, and for a language model, as to OpenAI."""

    tensors: str
    chat: str | None


class NewDeployment(StrictSerializer):
    job = OwnedField(queryset=Job.objects.all(), help_text="A partition that has succeeded.")
    name = serializers.CharField(help_text="What clients call the model.")
    context = serializers.IntegerField(  # type: ignore[assignment]
        default=None,
        allow_null=True,
        min_value=2,
        max_value=2**24,
        help_text="The most tokens in a conversation, if not as it was partitioned.",
    )
    streams = serializers.IntegerField(
        default=None,
        allow_null=True,
        min_value=1,
        max_value=_MOST_STREAMS,
        help_text="How many conversations it holds at once, if not as it was partitioned.",
    )

    def validate_name(self, name: str) -> str:
        try:
            check_name(name)
        except StagecutError as error:
            raise serializers.ValidationError(error.detail.removeprefix("`name` ")) from None
        return name


class DeploymentSerializer(serializers.ModelSerializer[Deployment]):
    model = serializers.IntegerField(source="job.model_id", allow_null=True)
    model_name = serializers.CharField(source="job.model_name")
    state = serializers.ChoiceField(DeploymentState.choices, source="state_now")
    message = serializers.SerializerMethodField(help_text="What it is doing while it starts.")
    error = json_field(Error | None, help_text="Why it failed, or why it is starting again.")
    generates = serializers.SerializerMethodField()
    inputs = json_field(list[FedPort], source="manifest.inputs")
    outputs = json_field(list[FedPort], source="manifest.outputs")
    endpoints = serializers.SerializerMethodField()

    class Meta:
        model = Deployment
        fields = (
            *("id", "name", "job", "model", "model_name", "context", "streams"),
            *("state", "message", "error", "created_at"),
            *("generates", "inputs", "outputs", "endpoints"),
        )

    def get_message(self, deployment: Deployment) -> str:
        if deployment.has_worker or deployment.state not in ACTIVE:
            return deployment.message
        return waiting_for_worker(deployment.needs) or "About to start."

    def get_generates(self, deployment: Deployment) -> bool:
        return "generation" in deployment.manifest

    @extend_schema_field(typed(Endpoints))
    def get_endpoints(self, deployment: Deployment) -> Endpoints:
        address = self.context["request"].build_absolute_uri
        return {
            "tensors": address(f"/v2/models/{deployment.name}/infer"),
            "chat": address("/v1/chat/completions") if self.get_generates(deployment) else None,
        }
