"""The runtimes. Each module registers its own, and loads no framework to do so."""

# Users see them in this order.
# isort: off
from partitioner.targets import tensorflow  # noqa: F401
from partitioner.targets import litert  # noqa: F401
from partitioner.targets import onnxruntime  # noqa: F401
from partitioner.targets import openvino  # noqa: F401
from partitioner.targets import smaug  # noqa: F401
from partitioner.targets import ethos_u  # noqa: F401
from partitioner.targets import auto  # noqa: F401
