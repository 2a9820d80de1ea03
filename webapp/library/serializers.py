from pathlib import Path
from typing import Annotated, Any, get_args

from drf_spectacular.utils import extend_schema_field
from pydantic import Field
from rest_framework import serializers
from typing_extensions import TypedDict

from partitioner import limits
from partitioner.formats import hub_names, zoo
from partitioner.formats.detect import require_kind
from partitioner.graph.processing import SCALINGS, Resize
from partitioner.graph.stored import ModelFacts
from partitioner.wording import byte_size
from webapp.api.owned import OwnedField, ReadOnlyFlag, StrictSerializer, Values
from webapp.api.schema import json_field
from webapp.jobs.data_sets import DataField
from webapp.library import server_files
from webapp.library.models import Dataset, Model, Part, Upload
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
    state: dict[str, str]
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


class ImportParams(ModelOptions, total=False):
    """`hub` is what a new model was asked for by."""

    hub: str


class ModelSerializer(StrictSerializer, serializers.ModelSerializer[Model]):
    job = serializers.IntegerField(
        source="import_job", read_only=True, allow_null=True, help_text="The latest import job."
    )
    reading = serializers.SerializerMethodField(
        help_text="Changes when the model gets other sizes, samples, processing or weights."
    )
    options = json_field(ModelOptions, read_only=True)
    facts = json_field(ModelFacts, read_only=True)
    size = serializers.IntegerField(source="whole_size", read_only=True, help_text="Of its files.")
    owner = serializers.CharField(source="owner.username", read_only=True)
    read_only = ReadOnlyFlag()  # type: ignore[assignment]
    readers = ReaderField(
        many=True, required=False, help_text="Users who may read the model, its plans and its jobs."
    )

    class Meta:
        model = Model
        fields = (
            *("id", "name", "state", "job", "zoo", "untrained", "options", "facts", "size"),
            *("owner", "read_only", "readers", "reading", "created_at", "hub", "server_path"),
        )
        read_only_fields = ("state", "zoo", "untrained", "hub", "server_path")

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


class ModelFile(serializers.ModelSerializer[Part]):
    sha256 = serializers.SerializerMethodField(help_text="Empty until its import has read it.")

    class Meta:
        model = Part
        fields = ("path", "size", "sha256")

    def get_sha256(self, part: Part) -> str:
        return part.sha256 or part.seen_sha256


class FilesField(serializers.FileField):
    """Repeat it for a model of several files."""

    def get_value(self, dictionary: Any) -> Any:
        if self.field_name not in dictionary:
            return serializers.empty
        is_form = hasattr(dictionary, "getlist")
        return dictionary.getlist(self.field_name) if is_form else [dictionary[self.field_name]]

    def to_internal_value(self, data: Any) -> Any:
        return list(map(super().to_internal_value, data))


class ImportOptions(StrictSerializer):
    file = FilesField(required=False, allow_empty_file=True, help_text=FilesField.__doc__)
    paths = serializers.ListField(
        child=serializers.CharField(trim_whitespace=False),
        required=False,
        help_text="For each file, its path in the model's folder, if that is more than its name.",
    )
    uploads = serializers.ListField(
        child=OwnedField(queryset=Upload.objects.all()),
        required=False,
        allow_empty=False,
        help_text="Uploads that have arrived whole.",
    )
    weights = serializers.FileField(required=False, help_text="Weights for an architecture JSON.")
    input_shapes = serializers.JSONField(required=False, help_text='{"NAME": [1, 32, 32, 3]}')
    dims = serializers.JSONField(required=False, help_text='{"sequence": 128}')
    state = serializers.JSONField(required=False, help_text='{"INPUT": "OUTPUT"}')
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

    def validate_state(self, pairs: Any) -> Any:
        return serializers.DictField(child=_name()).run_validation(pairs)

    def validate_inputs(self, data: Any) -> Any:
        return getattr(data, "pk", data)

    def validate_tokenizer(self, upload: Any) -> Any:
        if upload.size > limits.MAX_PROCESSING_BYTES:
            most = byte_size(limits.MAX_PROCESSING_BYTES)
            raise serializers.ValidationError(f"It has over {most}. Give a tokenizer.json.")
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
    zoo = serializers.CharField(required=False)
    hub = serializers.CharField(required=False, max_length=1000, help_text="OWNER/NAME[@REVISION]")
    server_path = serializers.CharField(
        required=False, max_length=4000, help_text="A file or folder in the server's folders."
    )
    pretrained = serializers.BooleanField(default=False, help_text="Download ImageNet weights.")
    name = serializers.CharField(required=False, max_length=200)

    def validate_hub(self, text: str) -> hub_names.HubName:
        hub_names.require_enabled()
        return hub_names.parse(text)

    def validate_server_path(self, text: str) -> Path:
        return server_files.find(text)

    def validate(self, attrs: Values) -> Values:
        has_files = "file" in attrs or "uploads" in attrs
        if has_files + len(attrs.keys() & {"zoo", "hub", "server_path"}) != 1:
            raise serializers.ValidationError(
                "Send either a multipart 'file' or 'uploads', or a 'zoo' or 'hub' name, or a "
                "'server_path'."
            )
        if "zoo" in attrs:
            zoo.require(attrs["zoo"], "imagenet" if attrs["pretrained"] else None)
        return super().validate(attrs)


class ZooEntry(serializers.Serializer[Any]):
    name = serializers.CharField()
    summary = serializers.CharField()
    application = serializers.CharField(allow_null=True, help_text="Set if it can be pretrained.")


def _recognised(upload: Any) -> Any:
    """A file that is plainly no model is refused at once, before anything is stored."""
    require_kind(Path(upload.temporary_file_path()), upload.name)
    return upload
