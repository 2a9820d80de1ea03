from pathlib import Path
from typing import Annotated, Any, get_args

from drf_spectacular.utils import extend_schema_field
from pydantic import Field
from rest_framework import serializers
from typing_extensions import TypedDict

from partitioner import limits
from partitioner.formats import zoo
from partitioner.formats.detect import require_kind
from partitioner.graph.processing import SCALINGS, Resize
from partitioner.graph.stored import ModelFacts
from webapp.api.owned import ReadOnlyFlag, StrictSerializer, Values
from webapp.api.schema import json_field
from webapp.jobs.data_sets import DataField
from webapp.library.models import Dataset, Model
from webapp.library.options import processing_of
from webapp.library.reading import reading_of
from webapp.library.sharing import ReaderField

_MOST_NAMES = 100_000


def _name() -> serializers.CharField:
    return serializers.CharField(max_length=500)


@extend_schema_field({"type": ["integer", "string"]})
class SamplesField(DataField):
    pass


class ModelOptions(TypedDict, total=False):
    """`inputs` is the data set of its samples, and `tokenizer` the name of an uploaded one."""

    input_shapes: dict[str, list[int]]
    dims: dict[str, int]
    inputs: Annotated[int | str | None, Field(title="Samples")]
    classes: list[str]
    columns: list[str]
    pixels: str | None
    pixel_mean: list[float]
    pixel_std: list[float]
    resize: str | None
    tokenizer: str
    signature: str
    outputs: list[str]


class ModelSerializer(StrictSerializer, serializers.ModelSerializer[Model]):
    job = serializers.IntegerField(
        source="import_job", read_only=True, allow_null=True, help_text="The latest import job."
    )
    reading = serializers.SerializerMethodField(
        help_text="Changes when the model gets other sizes, samples, processing or weights."
    )
    options = json_field(ModelOptions, read_only=True)
    facts = json_field(ModelFacts, read_only=True)
    owner = serializers.CharField(source="owner.username", read_only=True)
    read_only = ReadOnlyFlag()  # type: ignore[assignment]
    readers = ReaderField(
        many=True, required=False, help_text="Users who may read the model, its plans and its jobs."
    )

    class Meta:
        model = Model
        fields = (
            *("id", "name", "state", "job", "zoo", "untrained", "options", "facts", "size"),
            *("owner", "read_only", "readers", "reading", "created_at"),
        )
        read_only_fields = ("state", "zoo", "untrained", "size")

    def get_reading(self, model: Model) -> str:
        return reading_of(model)

    def update(self, instance: Model, validated_data: Values) -> Model:
        """Saving the whole row could undo what an import has written meanwhile."""
        if "readers" in validated_data:
            instance.readers.set(validated_data["readers"])
        if "name" in validated_data:
            instance.name = validated_data["name"]
            instance.save(update_fields=["name"])
        return instance


class ImportOptions(StrictSerializer):
    weights = serializers.FileField(required=False, help_text="Weights for an architecture JSON.")
    input_shapes = serializers.JSONField(required=False, help_text='{"NAME": [1, 32, 32, 3]}')
    dims = serializers.JSONField(required=False, help_text='{"sequence": 128}')
    inputs = SamplesField(
        queryset=Dataset.objects.all(),
        required=False,
        allow_null=True,
        help_text="Its samples: an uploaded data set's id, or a built-in one's name.",
    )
    classes = serializers.ListField(child=_name(), required=False, max_length=_MOST_NAMES)
    columns = serializers.ListField(child=_name(), required=False, max_length=_MOST_NAMES)
    pixels = serializers.ChoiceField(list(SCALINGS), required=False, allow_null=True)
    pixel_mean = serializers.ListField(child=serializers.FloatField(), required=False, max_length=4)
    pixel_std = serializers.ListField(child=serializers.FloatField(), required=False, max_length=4)
    resize = serializers.ChoiceField(get_args(Resize), required=False, allow_null=True)
    tokenizer = serializers.FileField(required=False, help_text="A tokenizer.json.")
    signature = serializers.CharField(required=False, max_length=200)
    outputs = serializers.ListField(child=serializers.CharField(), required=False)

    def validate_weights(self, upload: Any) -> Any:
        return _recognised(upload)

    def validate_input_shapes(self, shapes: Any) -> Any:
        size = serializers.IntegerField(min_value=0, max_value=2**31)
        return serializers.DictField(child=serializers.ListField(child=size)).run_validation(shapes)

    def validate_dims(self, dims: Any) -> Any:
        size = serializers.IntegerField(min_value=0, max_value=2**31)
        return serializers.DictField(child=size).run_validation(dims)

    def validate_inputs(self, data: Any) -> Any:
        return getattr(data, "pk", data)

    def validate_tokenizer(self, upload: Any) -> Any:
        if upload.size > limits.MAX_PROCESSING_BYTES:
            most = f"{limits.MAX_PROCESSING_BYTES:,}"
            raise serializers.ValidationError(f"It has over {most} bytes. Give a tokenizer.json.")
        return upload

    def validate(self, attrs: Values) -> Values:
        processing_of(attrs).picture()  # refuses options that cannot hold
        return attrs


class ReadingField(serializers.CharField):
    """The model's `reading`. If it has another by now, the answer is a 409."""

    def __init__(self) -> None:
        super().__init__(required=False, help_text=self.__doc__)


class NewReading(ImportOptions):
    reading = ReadingField()


class NewModel(ImportOptions):
    file = serializers.FileField(required=False, allow_empty_file=True)
    zoo = serializers.CharField(required=False)
    pretrained = serializers.BooleanField(default=False, help_text="Download ImageNet weights.")
    name = serializers.CharField(required=False, max_length=200)

    def validate_file(self, upload: Any) -> Any:
        return _recognised(upload)

    def validate(self, attrs: Values) -> Values:
        if ("file" in attrs) == ("zoo" in attrs):
            raise serializers.ValidationError("Send either a multipart 'file' or a 'zoo' name.")
        if "zoo" in attrs:
            zoo.get(attrs["zoo"], "imagenet" if attrs["pretrained"] else None)
        return super().validate(attrs)


class ZooEntry(serializers.Serializer[Any]):
    name = serializers.CharField()
    summary = serializers.CharField()
    application = serializers.CharField(allow_null=True, help_text="Set if it can be pretrained.")


def _recognised(upload: Any) -> Any:
    """A file that is plainly no model is refused at once, before anything is stored."""
    require_kind(Path(upload.temporary_file_path()), upload.name)
    return upload
