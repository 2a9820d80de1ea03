"""The built-in runtimes. Each names its exporter, so nothing heavy loads here."""

from dataclasses import replace
from functools import partial

from partitioner import formats
from partitioner.deferred import Deferred
from partitioner.plan.runtimes import AUTO, NATIVE, RUNTIMES, Runtime, Speed
from partitioner.targets.smaug import hardware

_TRACEABLE = ("keras", "tfgraph")
_TF = Runtime(
    "tf",
    "TensorFlow",
    "tensorflow",
    _TRACEABLE,
    Deferred("partitioner.targets.tensorflow").export,
    Speed(80e9, 10e9, 15e-6, 250e-6),
    keeps_state=True,
    trains=True,
)
_LITERT = Runtime(
    "litert",
    "LiteRT",
    "litert",
    (*_TRACEABLE, "tflite"),
    Deferred("partitioner.targets.litert").export,
    Speed(100e9, 60e9, 1e-6, 20e-6),
    missing_dtypes=("string", "bfloat16", "float16", "float64"),
    missing_arithmetic=("integer products", "int4 lookups", "float8 rounding"),
)
_ONNX = Runtime(
    "onnxruntime",
    "ONNX Runtime",
    "onnxruntime",
    (*_TRACEABLE, "onnx"),
    Deferred("partitioner.targets.onnxruntime").export,
    Speed(100e9, 60e9, 2e-6, 30e-6),
    missing_dtypes=("string", "bfloat16"),
    missing_arithmetic=("float8 rounding",),
)
_MIXED, _CONVERTED = replace(_TF, formats=("keras",)), replace(_LITERT, formats=_TRACEABLE)
_XLA = replace(_TF, speed=Speed(60e9, 4e9, 2e-6, 250e-6), missing_dtypes=("string",))


def _smaug(backend: str, label: str, precision: str) -> Runtime:
    return Runtime(
        f"smaug-{backend.lower()}",
        label,
        "smaug",
        ("keras",),
        Deferred("partitioner.targets.smaug.export").export,
        # Only the call's time is taken from here.
        Speed(1, 1, 0, 0),
        precision,
        "accelerator",
        missing_arithmetic=(*_LITERT.missing_arithmetic, "quantised weights"),
        emulated=True,
        node_obstacle=partial(hardware.obstacle, backend),
        node_seconds=partial(hardware.seconds, backend),
    )


_ETHOS_U = replace(
    _LITERT,
    name="ethos-u",
    label="Arm Ethos-U55",
    backend="vela",
    export=Deferred("partitioner.targets.ethos_u").export,
    # 256 multiply-adds a cycle at 500 MHz, and weights from flash. Vela's own estimate is better.
    speed=Speed(256e9, 0.5e9, 1e-6, 0),
    precision="int8",
    device="accelerator",
    emulated=True,
)

RUNTIMES |= {
    target.name: target
    for target in (
        _TF,
        replace(_MIXED, name="tf-bf16", label="TensorFlow bfloat16", precision="bfloat16"),
        replace(_MIXED, name="tf-fp16", label="TensorFlow float16", precision="float16"),
        replace(_TF, name="tf-gpu", label="TensorFlow on a GPU", device="gpu"),
        replace(_XLA, name="xla", label="XLA", backend="xla"),
        _LITERT,
        replace(_CONVERTED, name="litert-fp16", label="LiteRT float16", precision="float16"),
        replace(_CONVERTED, name="litert-int8", label="LiteRT int8", precision="int8"),
        _ONNX,
        replace(_ONNX, name="tensorrt", label="TensorRT", backend="tensorrt", device="gpu"),
        _smaug("Reference", "SMAUG Reference", "float32"),
        _smaug("SMV", "SMAUG SMV", "float16"),
        _ETHOS_U,
        # It stands for another target, and is replaced before anything is exported.
        replace(
            _TF, name=AUTO, label="Fastest in float32", backend=AUTO, formats=(*formats.FORMATS,)
        ),
    )
}


NATIVE |= {name: (own.label, own.default_target) for name, own in formats.FORMATS.items()}
