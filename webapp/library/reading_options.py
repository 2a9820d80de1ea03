from typing import get_args

from rest_framework import serializers

from partitioner.data import file
from webapp.api.owned import StrictSerializer


def _text(max_length: int) -> serializers.CharField:
    return serializers.CharField(required=False, allow_blank=True, max_length=max_length)


def _choice(name: str) -> serializers.ChoiceField:
    choices, _ = get_args(file.ReadingOptions.model_fields[name].annotation)
    return serializers.ChoiceField(get_args(choices), required=False, allow_blank=True)


class ReadingOptions(StrictSerializer):
    """How a file is read. What is left empty is taken from the file."""

    label_column = _text(200)
    ignore_columns = serializers.ListField(child=serializers.CharField(), required=False)
    label_type = _choice("label_type")
    header = serializers.BooleanField(required=False, allow_null=True)
    skip_lines = serializers.IntegerField(
        required=False, allow_null=True, min_value=0, max_value=1_000_000
    )
    delimiter = _choice("delimiter")
    decimal = _choice("decimal")
    encoding = _text(40)
    sheet = _text(200)
    class_folders = _choice("class_folders")
