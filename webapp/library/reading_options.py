from typing import Any, get_args

from rest_framework import serializers

from partitioner.data import file
from webapp.api.owned import StrictSerializer
from webapp.library.models import Dataset


class ReadingOptions(StrictSerializer, serializers.ModelSerializer[Dataset]):
    """How a file is read. What is left empty is taken from the file."""

    ignore_columns = serializers.ListField(child=serializers.CharField(), required=False)

    class Meta:
        model = Dataset
        fields: tuple[str, ...] = tuple(file.READING_OPTIONS)
        extra_kwargs: dict[str, Any] = {"skip_lines": {"max_value": 1_000_000}}

    def build_standard_field(self, field_name: str, model_field: Any) -> Any:
        """An option's column gives its type and length, and its Spec gives any choices."""
        field_class, arguments = super().build_standard_field(field_name, model_field)
        option = file.ReadingOptions.model_fields.get(field_name)
        choices = option and get_args(get_args(option.annotation)[0])
        if not choices:
            return field_class, arguments
        del arguments["max_length"]
        return serializers.ChoiceField, {**arguments, "choices": choices}
