"""The model formats. Each names its reader, so nothing heavy loads here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    name: str
    label: str
    default_target: str
    reader: str


FORMATS = {
    model_format.name: model_format
    for model_format in (
        Format("keras", "Keras", "tf", "partitioner.formats.keras.reader:KerasModel"),
        Format(
            "tfgraph", "TensorFlow graph", "tf", "partitioner.formats.tfgraph.reader:GraphModel"
        ),
        Format("onnx", "ONNX", "onnxruntime", "partitioner.formats.onnx.reader:OnnxModel"),
        Format("tflite", "TFLite", "litert", "partitioner.formats.tflite.reader:TfliteModel"),
    )
}


def get(name: str) -> Format:
    return FORMATS[name]
