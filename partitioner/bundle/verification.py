"""The verdict on a bundle, from the comparison of each of its tensors."""

from typing import Any

from partitioner import targets
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan.wiring import WiredStage
from partitioner.wording import name_some


def conclude(
    graph: Graph, tensors: list[dict[str, Any]], tolerance: float, reference: str, inputs: str
) -> dict[str, Any]:
    """`max_abs_error` and `tolerance` are absolute, over the model's outputs."""
    results = {port.tensor for port in graph.outputs}
    for tensor in tensors:
        tensor["role"] = "output" if tensor["id"] in results else "boundary"
    outputs = [tensor for tensor in tensors if tensor["role"] == "output"]
    notes = []
    if flat := [tensor["id"] for tensor in outputs if not tensor["varies"]]:
        notes.append(
            f"{name_some(flat)} came out the same for different samples, so it proves little "
            "about the last stage. Verify with real sample inputs."
        )
    return {
        "passed": all(tensor["passed"] for tensor in tensors),
        "max_abs_error": max((t["max_abs_error"] or 0.0 for t in outputs), default=0.0),
        "tolerance": tolerance * max((t["scale"] or 0.0 for t in outputs), default=0.0),
        "max_relative_error": max(tensor["relative_error"] or 0.0 for tensor in tensors),
        "relative_tolerance": tolerance,
        "reference": reference,
        "inputs": inputs,
        "notes": notes,
        "tensors": tensors,
    }


def require_passed(graph: Graph, stages: list[WiredStage], verification: dict[str, Any]) -> None:
    failed = next((tensor for tensor in verification["tensors"] if not tensor["passed"]), None)
    if failed is None:
        return
    stage = stages[failed["stage"]]
    remedy = "Try another target for that stage, or real sample inputs."
    if drawing := [node.id for node in graph.nodes if node.attrs.get("random")]:
        remedy = (
            f"{name_some(drawing)} draws random numbers even in inference, so no two runs agree. "
            "Save the model without that."
        )
    raise StagecutError(
        "verification_failed",
        f"The split does not match the unsplit model: '{failed['id']}', from stage "
        f"{stage.index + 1} on {targets.get(stage.target).label}, {failed['problem']} (the limit "
        f"is {failed['tolerance']:g}). {remedy}",
        {"verification": verification},
    )
