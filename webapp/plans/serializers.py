from typing import Any, NotRequired

import numpy as np
from django.db import transaction
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from partitioner.graph.caching import check_conversations
from partitioner.graph.graph import Graph
from partitioner.plan.cuts import groups_from_cuts
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.markers import marked_groups
from partitioner.plan.plan import Plan, per_stage
from partitioner.plan.plan import Stage as PlanStage
from partitioner.plan.sending import Coding
from partitioner.plan.target import CustomTarget
from partitioner.plan.trade import with_a_split
from partitioner.plan.validate import blockers_first, check_stage_count
from webapp.api.owned import OwnedField, StrictSerializer, Values
from webapp.api.schema import json_field, typed
from webapp.library.models import Model
from webapp.plans.estimates import workers_profiles
from webapp.plans.models import Placement, Purpose, SavedPlan, SavedTarget

_WAYS = ("cuts", "stages", "stage_count")
_MOST_SAMPLES = 65536


class Stage(Placement):
    nodes: list[str]
    transfer: NotRequired[Coding]
    half_transfer: NotRequired[bool]


TargetChoice = str | Placement


@extend_schema_field(typed(TargetChoice))
class TargetField(serializers.CharField):
    """A runtime with any settings, a saved target's name, or a stage's `target` and `custom`."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if isinstance(data, dict):
            return self._from_stage(data)
        name = super().run_validation(data)
        saved = (
            SavedTarget.objects.visible_to(self.context["request"].user).filter(name=name).first()
        )
        return saved.as_custom() if saved else CustomTarget.parse(name)

    def _from_stage(self, stage: dict[str, Any]) -> CustomTarget:
        if "target" not in stage or set(stage) - {"target", "custom"}:
            raise serializers.ValidationError("Send a name, or a stage's `target` and `custom`.")
        target = super().run_validation(stage["target"])
        if stage.get("custom") is None:
            return CustomTarget.parse(target)
        return CustomTarget.from_dict(target, stage["custom"])


class RevisionField(serializers.IntegerField):
    """The plan's `revision` when it was read. If it has another by now, the answer is a 409."""

    def __init__(self) -> None:
        super().__init__(required=False, min_value=1, help_text=self.__doc__)


class PlanDraft(StrictSerializer):
    """With none of `cuts`, `stages` and `stage_count`, the model's split markers are followed."""

    cuts = serializers.ListField(child=serializers.CharField(trim_whitespace=False), required=False)
    stages = serializers.JSONField(
        required=False, allow_null=True, help_text="A plan file, or only its list of stages."
    )
    stage_count = serializers.IntegerField(required=False, help_text="Let Stagecut choose cuts.")
    targets = serializers.ListField(child=TargetField(), required=False)
    batch_size = serializers.IntegerField(required=False, min_value=1, max_value=_MOST_SAMPLES)
    streams = serializers.IntegerField(
        required=False,
        allow_null=True,
        min_value=1,
        max_value=1024,
        help_text="Conversations at once.",
    )

    def get_fields(self) -> dict[str, Any]:
        # As an attribute, it would hide the serializer's own `context` from a type checker.
        tokens = serializers.IntegerField(
            required=False,
            allow_null=True,
            min_value=2,
            max_value=2**24,
            help_text="Tokens in a conversation.",
        )
        return {**super().get_fields(), "context": tokens}

    def validate(self, attrs: Values) -> Values:
        if sum(way in attrs for way in _WAYS) > 1:
            raise serializers.ValidationError("Send only one of cuts, stages and stage_count.")
        return attrs

    @staticmethod
    def as_given(values: Values, graph: Graph) -> Plan:
        """Not yet checked, so a cut may still part a state."""
        targets = values.get("targets")
        if "stage_count" in values:
            slots = per_stage(graph, targets, values["stage_count"])
            with blockers_first(graph), workers_profiles(graph, [slot.target for slot in slots]):
                context, streams = values.get("context"), values.get("streams")
                return Plan.balanced(graph, len(slots), slots, context=context, streams=streams)
        if "stages" in values:
            plan = Plan.from_dict(values["stages"])
        else:
            cuts = values.get("cuts")
            groups = marked_groups(graph) if cuts is None else groups_from_cuts(graph, cuts)
            plan = Plan(tuple(PlanStage(tuple(group)) for group in groups))
        return plan.with_targets(graph, targets)

    @classmethod
    def to_plan(cls, values: Values, graph: Graph) -> Plan:
        return cls.as_given(values, graph).checked(graph)


class WorkloadDraft(PlanDraft):
    batch_size = serializers.IntegerField(default=1, min_value=1, max_value=_MOST_SAMPLES)
    training = serializers.BooleanField(default=False)

    @staticmethod
    def to_usage(values: Values, graph: Graph) -> Usage:
        context, streams = values.get("context"), values.get("streams")
        check_conversations(graph, context, streams)
        return Usage.of(graph, context, streams or values["batch_size"])


@extend_schema_field(typed(list[int]))
class NumbersField(serializers.JSONField):
    def to_internal_value(self, data: Any) -> Any:
        """Checked with the graph. The framework's fields take milliseconds for thousands."""
        return data


class EstimateRequest(WorkloadDraft):
    node_times = serializers.BooleanField(default=False, help_text="Add each node's time.")
    with_plan = serializers.BooleanField(
        default=True, help_text="Give the plan back, with every node's id."
    )
    node_stages = NumbersField(
        required=False,
        help_text="In place of the stages' nodes: the stage of each of the graph's nodes, from 1.",
    )

    @staticmethod
    def as_given(values: Values, graph: Graph) -> Plan:
        if "node_stages" in values:
            filled = _with_nodes(values.get("stages"), values["node_stages"], graph)
            values = {**values, "stages": filled}
        return PlanDraft.as_given(values, graph)


def _with_nodes(stages: Any, numbers: Any, graph: Graph) -> list[Values]:
    if not isinstance(stages, list) or set(map(type, stages)) != {dict}:
        raise serializers.ValidationError({"stages": ["With node_stages, send a list of stages."]})
    check_stage_count(len(stages))
    ids = graph.columns.all_ids
    is_listed = isinstance(numbers, list) and set(map(type, numbers)) == {int}
    if not is_listed or len(numbers) != len(ids) or min(numbers) < 1 or max(numbers) > len(stages):
        advice = f"Send a number from 1 to {len(stages)} for each of the graph's {len(ids)} nodes."
        raise serializers.ValidationError({"node_stages": [advice]})
    stage_of = np.array(numbers)
    return [{**stage, "nodes": ids[stage_of == n].tolist()} for n, stage in enumerate(stages, 1)]


class CutsRequest(WorkloadDraft):
    split = serializers.IntegerField(default=1, min_value=1, help_text="The one that moves.")
    most = serializers.IntegerField(
        required=False,
        min_value=1,
        max_value=1000,
        help_text="The most cuts to estimate, by default 150. A large graph gets fewer.",
    )

    @classmethod
    def to_plan(cls, values: Values, graph: Graph) -> Plan:
        """A plan of one stage is compared as two, and so takes two targets."""
        if "stage_count" in values:
            return super().to_plan(values, graph)
        plan = with_a_split(graph, super().to_plan({**values, "targets": None}, graph))
        return plan.with_targets(graph, values.get("targets")).checked(graph)


class PlanRequest(PlanDraft):
    model = OwnedField(queryset=Model.objects.all())
    name = serializers.CharField(required=False, max_length=200)
    purpose = serializers.ChoiceField(Purpose.choices, required=False)
    _moved_note: str | None = None

    def create(self, validated_data: Values) -> SavedPlan:
        model = validated_data["model"]
        workload = _workload(validated_data, model.graph)
        saved: SavedPlan = SavedPlan.objects.create(
            owner=self.context["request"].user,
            model=model,
            name=validated_data.get("name") or f"Plan {model.plans.count() + 1}",
            document=self.to_noted_plan(validated_data, model.graph).to_dict(),
            **workload,
        )
        return saved

    def to_noted_plan(self, values: Values, graph: Graph) -> Plan:
        """The answer will say if a cut had to move."""
        given = self.as_given(values, graph)
        plan = given.checked(graph)
        if graph.state and (note := plan.moved_note(graph, given)):
            self._moved_note = note
        return plan

    def to_representation(self, instance: SavedPlan) -> Values:
        shown = dict(PlanSerializer(instance, context=self.context).data)
        return {**shown, "notes": [self._moved_note]} if self._moved_note else shown


def _workload(values: Values, graph: Graph) -> Values:
    check_conversations(graph, values.get("context"), values.get("streams"))
    return {key: values[key] for key in SavedPlan.WORKLOAD if key in values}


class PlanChange(PlanRequest):
    revision = RevisionField()
    update_targets = serializers.BooleanField(
        required=False, help_text="Copy the saved targets of the same names again."
    )

    def update(self, instance: SavedPlan, validated_data: Values) -> SavedPlan:
        if validated_data.get("model", instance.model) != instance.model:
            raise serializers.ValidationError({"model": ["Create a new plan for another model."]})
        graph = instance.model.graph
        workload = _workload(validated_data, graph)
        # Choosing cuts can take seconds, so it comes before the lock.
        is_replaced = any(way in validated_data for way in _WAYS)
        replacement = self.to_noted_plan(validated_data, graph) if is_replaced else None
        with transaction.atomic():
            saved: SavedPlan = get_object_or_404(
                SavedPlan.objects.select_for_update(), pk=instance.pk
            )
            # Reading it checks its version, so that a later version's plan is never written over.
            stored = Plan.from_dict(saved.document)
            plan = replacement or stored.with_targets(graph, validated_data.get("targets"))
            if validated_data.get("update_targets"):
                plan = _with_saved_targets(plan, graph, _saved_targets(self.context))
            # The same stages again overwrite nothing, so a save whose answer was lost can repeat.
            if plan != stored:
                saved.require_revision(validated_data.get("revision"))
                saved.document = plan.to_dict()
                saved.revision += 1
            saved.name = validated_data.get("name", saved.name)
            for key, value in workload.items():
                setattr(saved, key, value)
            saved.save()
        return saved


def _saved_targets(context: Any) -> dict[str, SavedTarget]:
    """The user's, by name. They are read once for a whole list of plans."""
    if "saved_targets" not in context:
        targets = SavedTarget.objects.owned_by(context["request"].user)
        context["saved_targets"] = {target.name: target for target in targets}
    return dict(context["saved_targets"])


def _with_saved_targets(plan: Plan, graph: Graph, saved: dict[str, SavedTarget]) -> Plan:
    stages = (
        stage.on(saved[stage.custom.name].as_custom())
        if stage.custom and stage.custom.name in saved
        else stage
        for stage in plan.stages
    )
    return Plan(tuple(stages)).checked(graph)


class PlanSerializer(serializers.ModelSerializer[SavedPlan]):
    version = serializers.IntegerField(source="document.version")
    stages = json_field(list[Stage], source="document.stages")
    outdated_targets = serializers.SerializerMethodField(
        help_text="Your saved targets of which the plan holds an older copy."
    )

    class Meta:
        model = SavedPlan
        fields = (
            *("id", "model", "name", "version", "revision", "stages", "outdated_targets"),
            *SavedPlan.WORKLOAD,
            *("created_at", "updated_at"),
        )
        read_only_fields = ("revision", *SavedPlan.WORKLOAD)

    def get_outdated_targets(self, plan: SavedPlan) -> list[str]:
        if plan.owner_id != self.context["request"].user.pk:
            return []
        saved = _saved_targets(self.context)
        outdated = set()
        for stage in plan.document["stages"]:
            copy = stage.get("custom")
            target = copy and saved.get(copy.get("name"))
            if target and target.differs_from(stage):
                outdated.add(target.name)
        return sorted(outdated)


class WrittenPlan(PlanSerializer):
    optional = ("notes",)
    notes = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="Given if a cut had to move."
    )

    class Meta(PlanSerializer.Meta):
        fields = (*PlanSerializer.Meta.fields, "notes")  # type: ignore[assignment]
