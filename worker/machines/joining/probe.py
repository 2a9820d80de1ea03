"""A script: the versions of the modules that really import, and which engines see a GPU."""

import contextlib
import importlib
import json
import sys
from pathlib import Path


def main(modules: list[str]) -> None:
    versions, gpu = {}, []
    for name in modules:
        with contextlib.suppress(Exception):  # a broken install can raise anything
            importlib.import_module(name)
            versions[name] = sys.modules[name.partition(".")[0]].__version__
    if any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg")):
        if "tensorflow" in versions and sys.modules["tensorflow"].config.list_physical_devices(
            "GPU"
        ):
            gpu.append("tensorflow")
        if "onnxruntime" in versions:
            providers = sys.modules["onnxruntime"].get_available_providers()
            gpu += ["tensorrt"] * ("TensorrtExecutionProvider" in providers)
    print("\n" + json.dumps({"versions": versions, "gpu": gpu}))


if __name__ == "__main__":
    main(sys.argv[1:])
