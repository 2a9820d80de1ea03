from typing import Any

from django.forms import model_to_dict
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.plan import joined, runtimes
from partitioner.plan.machine import LINK_PRESETS
from partitioner.targets.availability import offered_elsewhere, why_unavailable
from webapp.api.owned import StrictSerializer, Values
from webapp.api.schema import json_field
from webapp.api.updating import EditableViewSet
from webapp.jobs.models import Worker
from webapp.plans.models import Placement, SavedTarget


class BuiltinTargetSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    label = serializers.CharField()  # type: ignore[assignment]
    runtime = serializers.CharField(source="backend")
    precision = serializers.CharField()
    device = serializers.CharField()
    trains = serializers.BooleanField()
    formats = serializers.ListField(child=serializers.CharField())
    unavailable = serializers.SerializerMethodField(help_text="Why no worker can run it.")

    def get_unavailable(self, target: runtimes.Runtime) -> str | None:
        return why_unavailable(target)


class SavedTargetSerializer(StrictSerializer, serializers.ModelSerializer[SavedTarget]):
    target = serializers.ChoiceField(
        list(runtimes.RUNTIMES), help_text="Runtime, precision and device."
    )
    link = serializers.ChoiceField(
        list(LINK_PRESETS),
        write_only=True,
        required=False,
        help_text="Fills bandwidth and latency.",
    )
    copies = json_field(list[Placement], read_only=True, help_text=SavedTarget.copies.__doc__)

    class Meta:
        model = SavedTarget
        fields = ("id", "name", "target", "link", *SavedTarget.SETTINGS, "copies", "created_at")

    def validate_name(self, name: str) -> str:
        targets = SavedTarget.objects.visible_to(self.context["request"].user)
        namesakes = targets.filter(name=name).exclude(pk=getattr(self.instance, "pk", 0))
        if name in runtimes.RUNTIMES or namesakes.exists():
            raise serializers.ValidationError("A target has this name already. Choose another.")
        return name

    def validate(self, attrs: Values) -> Values:
        if link := attrs.pop("link", None):
            bandwidth, latency = LINK_PRESETS[link]
            attrs = {"bandwidth_mbps": bandwidth, "latency_ms": latency, **attrs}
        stored = model_to_dict(self.instance, exclude=["owner"]) if self.instance else {}
        SavedTarget(**stored | attrs).as_custom()  # refuses settings that cannot hold
        # One whose machine has since been removed can still be edited.
        if (name := attrs.get("machine_name")) and name != stored.get("machine_name"):
            joined.find(name)
        return {**attrs, "owner": self.context["request"].user}


class TargetViewSet(mixins.CreateModelMixin, EditableViewSet):
    """A plan keeps a copy of a target's settings, so changing one here changes no plan."""

    queryset = SavedTarget.objects.all()
    serializer_class = SavedTargetSerializer
    filterset_fields = ("name", "target")

    @extend_schema(responses=BuiltinTargetSerializer(many=True))
    @action(detail=False, filter_backends=(), pagination_class=None)
    def builtin(self, request: Request) -> Response:
        """The runtimes, precisions and devices that a stage or a saved target can name."""
        with offered_elsewhere(Worker.abilities_online()):
            return Response(BuiltinTargetSerializer(runtimes.RUNTIMES.values(), many=True).data)
