"""The model formats. Each names its reader, so nothing heavy loads here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    name: str
    label: str
    default_target: str
    reader: str
    # What opening and cutting such a model imports, for `Task.using`.
    frameworks: tuple[str, ...] = ()


FORMATS = {
    model_format.name: model_format
    for model_format in (
        Format(
            "keras", "Keras", "tf", "partitioner.formats.keras.reader:KerasModel", ("tensorflow",)
        ),
        Format(
            "tfgraph",
            "TensorFlow graph",
            "tf",
            "partitioner.formats.tfgraph.reader:GraphModel",
            ("tensorflow",),
        ),
        Format("onnx", "ONNX", "onnxruntime", "partitioner.formats.onnx.reader:OnnxModel"),
        Format("tflite", "TFLite", "litert", "partitioner.formats.tflite.reader:TfliteModel"),
    )
}


def get(name: str) -> Format:
    return FORMATS[name]
