"""Which operators may run: those that ONNX Runtime brings along, and that touch nothing else."""

from collections.abc import Mapping, Sequence
from typing import Any

from partitioner.formats.onnx.nodes import functions_of, with_inner
from partitioner.formats.operators import Operator
from partitioner.graph.graph import Blocker

# The last is what ONNX Runtime writes when it saves an optimised model.
_KNOWN_DOMAINS = (
    *("", "ai.onnx", "ai.onnx.ml", "ai.onnx.preview"),
    *("com.microsoft", "com.microsoft.nchwc"),
)
# These load compiled code or write files.
_FORBIDDEN = ("EPContext", "Snpe", "PythonOp", "ATen")


def find_blockers(model: Any, members: Mapping[str, Sequence[Operator]]) -> list[Blocker]:
    functions = functions_of(model)
    found: dict[str, list[str]] = {}
    for node_id, operators in members.items():
        natives = (operator.native for operator in operators if operator.native is not None)
        for node in (inner for native in natives for inner in with_inner(native, functions)):
            is_known = node.domain in _KNOWN_DOMAINS or (node.domain, node.op_type) in functions
            if not is_known or node.op_type in _FORBIDDEN:
                found.setdefault(f"{node.domain}.{node.op_type}", []).append(node_id)
    return [
        Blocker(
            "custom_code",
            f"The operator '{op}' needs code that is not part of ONNX Runtime. Export the "
            "model with standard operators.",
            tuple(nodes),
        )
        for op, nodes in found.items()
    ]
