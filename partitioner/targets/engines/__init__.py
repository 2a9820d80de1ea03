"""Engines run one saved stage file.

Their source is copied into each bundle's script, so that what is verified and measured is what
users get. An engine therefore imports nothing from Stagecut.
"""

import pkgutil
from typing import Any

ENGINES = {
    "tensorflow": "partitioner.targets.engines.tensorflow:TensorFlowEngine",
    "litert": "partitioner.targets.engines.litert:LiteRtEngine",
    "onnxruntime": "partitioner.targets.engines.onnxruntime:OnnxRuntimeEngine",
    "smaug": "partitioner.targets.engines.smaug:SmaugEngine",
}


def engine_class(name: str) -> Any:
    return pkgutil.resolve_name(ENGINES[name])
