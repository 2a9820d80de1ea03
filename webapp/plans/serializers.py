from typing import Any

from rest_framework import serializers

from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan, per_stage
from partitioner.plan.validate import blockers_first
from partitioner.targets.custom import CustomTarget
from webapp.api.owned import OwnedField, StrictSerializer
from webapp.library.models import Model
from webapp.plans.estimates import workers_profiles
from webapp.plans.models import SavedPlan, SavedTarget

_WAYS = ("cuts", "stages", "stage_count")


class TargetField(serializers.CharField):
    """The name of one of the user's targets or of a built-in one, as `--target` takes it."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        name = super().run_validation(data)
        saved = (
            SavedTarget.objects.visible_to(self.context["request"].user).filter(name=name).first()
        )
        return saved.as_custom() if saved else CustomTarget.parse(name)


class PlanDraft(StrictSerializer):
    """With none of `cuts`, `stages` and `stage_count`, the model's split markers are followed."""

    cuts = serializers.ListField(child=serializers.CharField(trim_whitespace=False), required=False)
    stages = serializers.JSONField(required=False, help_text="A plan file's list of stages.")
    stage_count = serializers.IntegerField(required=False, help_text="Let Stagecut choose cuts.")
    targets = serializers.ListField(child=TargetField(), required=False)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if sum(way in attrs for way in _WAYS) > 1:
            raise serializers.ValidationError("Send only one of cuts, stages and stage_count.")
        return attrs

    @staticmethod
    def to_plan(values: dict[str, Any], graph: Graph) -> Plan:
        targets = values.get("targets")
        if "stages" in values:
            plan = Plan.from_dict({"stages": values["stages"]})
            return plan.with_targets(graph, targets).checked(graph)
        if "stage_count" in values:
            slots = per_stage(graph, targets, values["stage_count"])
            with blockers_first(graph), workers_profiles(graph, [slot.target for slot in slots]):
                return Plan.balanced(graph, len(slots), slots)
        if "cuts" in values:
            return Plan.from_cuts(graph, values["cuts"], targets)
        return Plan.from_markers(graph, targets)


class EstimateRequest(PlanDraft):
    batch_size = serializers.IntegerField(default=1, min_value=1, max_value=65536)
    training = serializers.BooleanField(default=False)
    node_times = serializers.BooleanField(default=False, help_text="Add each node's time.")


class PlanRequest(PlanDraft):
    model = OwnedField(queryset=Model.objects.all())
    name = serializers.CharField(required=False, max_length=200)

    def create(self, validated_data: dict[str, Any]) -> SavedPlan:
        model = validated_data["model"]
        saved: SavedPlan = SavedPlan.objects.create(
            owner=self.context["request"].user,
            model=model,
            name=validated_data.get("name") or f"Plan {model.plans.count() + 1}",
            document=self.to_plan(validated_data, model.graph).to_dict(),
        )
        return saved

    def update(self, instance: SavedPlan, validated_data: dict[str, Any]) -> SavedPlan:
        if validated_data.get("model", instance.model) != instance.model:
            raise serializers.ValidationError({"model": ["Create a new plan for another model."]})
        # Reading it checks its version, so that a later version's plan is never written over.
        stored = Plan.from_dict(instance.document)
        if not any(way in validated_data for way in _WAYS):
            validated_data["stages"] = stored.to_dict()["stages"]
        instance.name = validated_data.get("name", instance.name)
        instance.document = self.to_plan(validated_data, instance.model.graph).to_dict()
        instance.save()
        return instance

    def to_representation(self, instance: SavedPlan) -> dict[str, Any]:
        return dict(PlanSerializer(instance).data)


class StageSerializer(serializers.Serializer[Any]):
    nodes = serializers.ListField(child=serializers.CharField())
    target = serializers.CharField()
    custom = serializers.DictField(required=False, help_text="A copy of a saved target's settings.")
    half_transfer = serializers.BooleanField(required=False)


class PlanSerializer(serializers.ModelSerializer[SavedPlan]):
    version = serializers.IntegerField(source="document.version")
    stages = StageSerializer(source="document.stages", many=True)

    class Meta:
        model = SavedPlan
        fields = ("id", "model", "name", "version", "stages", "created_at", "updated_at")
