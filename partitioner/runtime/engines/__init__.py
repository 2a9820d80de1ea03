"""Engines run one saved stage file.

Their source is copied into each bundle's script, so that what is verified and measured is what
users get. An engine therefore imports nothing from Stagecut.
"""

import pkgutil
from typing import Any

ENGINES = {
    "tensorflow": "partitioner.runtime.engines.tensorflow:TensorFlowEngine",
    "litert": "partitioner.runtime.engines.litert:LiteRtEngine",
    "onnxruntime": "partitioner.runtime.engines.onnxruntime:OnnxRuntimeEngine",
    "smaug": "partitioner.runtime.engines.smaug:SmaugEngine",
}


def engine_class(name: str) -> Any:
    return pkgutil.resolve_name(ENGINES[name])
