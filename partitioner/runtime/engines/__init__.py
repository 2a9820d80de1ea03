"""Engines run one saved stage file. Each is the `Engine` of the module that the manifest names."""

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

# A stage's `options` in the manifest. Each engine has keys of its own.
Options = Mapping[str, Any]

# Where OpenVINO is installed, other packages may import it, as LiteRT does on Windows.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")


def engine_class(name: str, modules: Sequence[str] = ()) -> Any:
    """`modules` define custom layers, and are imported only for an engine that takes those."""
    engine = importlib.import_module(f"{__name__}.{name}")
    if hasattr(engine, "import_custom_objects"):
        for module in modules:
            engine.import_custom_objects(module)
    return engine.Engine
