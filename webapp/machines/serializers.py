from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from partitioner.plan.profiles import processor_label
from webapp.api.owned import StrictSerializer
from webapp.machines.models import Machine, MachineState, is_recent


class MachineLinkSerializer(serializers.Serializer[Machine]):
    """Between the machine and the dashboard's computer."""

    bandwidth_mbps = serializers.FloatField(help_text="Megabits a second, the slower way.")
    latency_ms = serializers.FloatField(help_text="One way.")
    measured_at = serializers.DateTimeField()


class JoinedMachineSerializer(serializers.ModelSerializer[Machine]):
    state = serializers.ChoiceField(MachineState.choices)
    activity = serializers.SerializerMethodField(help_text="What it does on its way to joining.")
    processor = serializers.SerializerMethodField()
    runtimes = serializers.ListField(child=serializers.CharField())
    link = serializers.SerializerMethodField()
    line_id = serializers.SerializerMethodField(help_text="It changes with each new join line.")

    class Meta:
        model = Machine
        fields: tuple[str, ...] = (
            *("id", "name", "state", "activity", "problem", "address", "processor", "cores"),
            *("memory_bytes", "free_memory_bytes", "runtimes", "link", "is_measuring"),
            *("line_id", "last_seen_at", "created_at"),
        )

    def get_activity(self, machine: Machine) -> str:
        is_on_its_way = is_recent(machine.last_seen_at) and not machine.is_member
        return machine.activity if is_on_its_way else ""

    def get_line_id(self, machine: Machine) -> str:
        return machine.digest[:8]

    def get_processor(self, machine: Machine) -> str:
        return processor_label(machine.processor)

    @extend_schema_field(MachineLinkSerializer(allow_null=True))
    def get_link(self, machine: Machine) -> Any:
        return MachineLinkSerializer(machine).data if machine.measured_at else None


class InvitedMachineSerializer(JoinedMachineSerializer):
    join = serializers.SerializerMethodField(help_text="The line to run there. Given only once.")

    class Meta(JoinedMachineSerializer.Meta):
        fields = (*JoinedMachineSerializer.Meta.fields, "join")

    def get_join(self, _: Machine) -> str:
        return str(self.context["line"])


class NewMachineSerializer(StrictSerializer):
    name = serializers.CharField(help_text="Letters, digits and . _ -")


class ListeningSerializer(serializers.Serializer[Any]):
    address = serializers.CharField(allow_null=True)
    is_fixed = serializers.BooleanField(help_text="It was given at the start, and stays.")
    is_ready = serializers.BooleanField(help_text="Whether machines can join just now.")
    problem = serializers.CharField(allow_blank=True)
    may_manage = serializers.BooleanField(help_text="Whether you are an administrator.")
    suggestions = serializers.ListField(
        child=serializers.CharField(), help_text="This computer's addresses, for administrators."
    )


class NewAddressSerializer(StrictSerializer):
    address = serializers.CharField(allow_null=True, help_text="HOST[:PORT], or null to stop.")
