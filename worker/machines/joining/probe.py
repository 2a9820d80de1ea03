"""A script: the versions of the modules that really import, and the hardware that they see."""

import contextlib
import importlib
import json
import sys
from pathlib import Path


def main(modules: list[str]) -> None:
    versions, hardware = {}, []
    # OpenVINO does without its converter, which reports to Intel when it is imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    for name in modules:
        with contextlib.suppress(Exception):  # a broken install can raise anything
            importlib.import_module(name)
            versions[name] = sys.modules[name.partition(".")[0]].__version__
    if any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg")):
        if "tensorflow" in versions and sys.modules["tensorflow"].config.list_physical_devices(
            "GPU"
        ):
            hardware.append("tensorflow")
        if "onnxruntime" in versions:
            providers = sys.modules["onnxruntime"].get_available_providers()
            hardware += ["tensorrt"] * ("TensorrtExecutionProvider" in providers)
    if "openvino" in versions:
        with contextlib.suppress(RuntimeError):
            abilities = (
                sys.modules["openvino"].Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
            )
            hardware += ["bfloat16"] * ("BF16" in abilities)
    print("\n" + json.dumps({"versions": versions, "hardware": hardware}))


if __name__ == "__main__":
    main(sys.argv[1:])
