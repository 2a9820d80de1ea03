"""The verdict on a bundle, from the comparison of each of its tensors."""

from collections.abc import Sequence
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from partitioner import formats
from partitioner.errors import StagecutError
from partitioner.execution.bundle.accuracy import Accuracy
from partitioner.execution.bundle.compare import (
    LARGEST,
    ROOT_MEAN_SQUARE,
    Comparison,
    measure_for,
)
from partitioner.execution.bundle.decoding import proof
from partitioner.execution.bundle.decoding.proof import GenerationProof
from partitioner.execution.bundle.noise import random_nodes
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.fusion import QUANTISE_OP, quantised_pairs
from partitioner.plan.wiring import WiredStage
from partitioner.wording import name_some, plural

_Figure = Literal["max_abs_error", "relative_error", "largest_relative_error", "scale"]
_FIGURES = {
    LARGEST: "largest error in {tensors} is {error:.2g} of the tensor's largest value",
    ROOT_MEAN_SQUARE: "root mean square of the error in {tensors} is at most {error:.2g} of the "
    "tensor's own root mean square",
}


class ComparedTensor(Comparison):
    id: str
    stage: int
    role: Literal["output", "boundary", "state"]
    tolerance: float
    varies: bool


class Verification(TypedDict):
    """`max_abs_error` and `tolerance` are absolute, over the model's outputs.

    A language model has `generation`. Other state was carried through `calls_in_a_row`.
    """

    passed: bool
    max_abs_error: float
    tolerance: float
    max_relative_error: float
    relative_tolerance: float
    reference: str
    inputs: str
    notes: list[str]
    tensors: list[ComparedTensor]
    accuracy: Accuracy | None
    # The first release stored none of these.
    summary: NotRequired[str]
    measure: NotRequired[str]
    random_nodes: NotRequired[list[str]]
    generation: NotRequired[GenerationProof]
    calls_in_a_row: NotRequired[int]


def conclude(
    graph: Graph,
    tensors: list[ComparedTensor],
    tolerance: float,
    reference: str,
    inputs: str,
    basis: str,
) -> Verification:
    """`basis` says in words what the `inputs` are."""
    outputs = [tensor for tensor in tensors if tensor["role"] == "output"]
    drawing = [node.id for node in random_nodes(graph)]
    if drawing:
        reference += ", with the same noise on both sides"
    return {
        "passed": bool(tensors) and all(tensor["passed"] for tensor in tensors),
        "summary": f"Verified against {reference}, on {basis}. {_figures(tensors)}",
        "max_abs_error": _largest(outputs, "max_abs_error"),
        "tolerance": tolerance * _largest(outputs, "scale"),
        "max_relative_error": _largest(tensors, "relative_error"),
        "relative_tolerance": tolerance,
        "measure": measure_for(tolerance),
        "reference": reference,
        "inputs": inputs,
        "random_nodes": drawing,
        "notes": _notes(graph, outputs, drawing),
        "tensors": tensors,
        "accuracy": None,
    }


def add_generation(verification: Verification, generation: GenerationProof) -> None:
    verification["generation"] = generation
    verification["summary"] += f" {proof.describe(generation)}"
    verification["notes"] += proof.notes_on(generation)


def add_stream(verification: Verification, calls: int) -> None:
    if calls < 2:
        verification["notes"].append(
            "The unsplit model fails when its state starts from zeros and is fed back, on inputs "
            "of these sizes. So the stages were compared on single calls only."
        )
        return
    verification["calls_in_a_row"] = calls
    verification["summary"] += f" That covers {calls} calls in a row, with the state carried."


def _largest(tensors: Sequence[ComparedTensor], figure: _Figure) -> float:
    return max((tensor[figure] or 0.0 for tensor in tensors), default=0.0)


def _figures(tensors: Sequence[ComparedTensor]) -> str:
    """A sentence for each limit, since the stages before a coarse one keep their own."""
    sentences = []
    for limit in sorted({tensor["tolerance"] for tensor in tensors}):
        held = [tensor for tensor in tensors if tensor["tolerance"] == limit]
        figure = _FIGURES[measure_for(limit)].format(
            tensors=plural(len(held), "tensor"), error=_largest(held, "relative_error")
        )
        sentences.append(f"The {figure} (limit {limit:g}).")
        if measure_for(limit) == ROOT_MEAN_SQUARE:
            sentences.append(
                f"Single values are off by up to {_largest(held, 'max_abs_error'):.2g}, or up to "
                f"{_largest(held, 'largest_relative_error'):.2g} of their tensor's largest value."
            )
    return " ".join(sentences)


def _notes(graph: Graph, outputs: Sequence[ComparedTensor], drawing: Sequence[str]) -> list[str]:
    notes = []
    if drawing:
        notes.append(
            f"The model draws random numbers, in {name_some(drawing)}. To compare the rest, the "
            "stages were given the same noise as the unsplit model, from its run of those nodes. "
            "The bundle keeps them, and draws new noise each time."
        )
    computed = [tensor for tensor in outputs if graph.producers[tensor["id"]].reads]
    if flat := [tensor["id"] for tensor in computed if not tensor["varies"]]:
        notes.append(
            f"{name_some(flat)} came out the same for different samples, so it proves little "
            "about the last stage. Verify with real sample inputs."
        )
    if gapped := [tensor["id"] for tensor in outputs if tensor["finite_share"] < 1]:
        notes.append(
            f"The unsplit model gives infinite or NaN values in {name_some(gapped)}. The stages "
            "give them in the same places."
        )
    if empty := [tensor["id"] for tensor in outputs if not tensor["values"]]:
        notes.append(f"{name_some(empty)} came out empty, so only its shape was compared.")
    return notes


def require_passed(graph: Graph, stages: list[WiredStage], verification: Verification) -> None:
    if not verification["passed"]:
        detail = _why_failed(graph, stages, verification)
        without_verdict = {**verification, "summary": detail}
        raise StagecutError("verification_failed", detail, {"verification": without_verdict})


def _why_failed(graph: Graph, stages: list[WiredStage], verification: Verification) -> str:
    failed = next((tensor for tensor in verification["tensors"] if not tensor["passed"]), None)
    if failed is None:
        drawing = name_some(verification["random_nodes"])
        return (
            f"Nothing can be compared, as the whole model is {drawing}, which draws random "
            "numbers. Export the model with its noise as an input."
        )
    is_generated = verification["inputs"] != "given"
    if failed["nan_share"] == 1 or (is_generated and failed["finite_share"] < 1):
        remedy = "Give real samples (`inputs`)." if is_generated else "Check them, and its weights."
        return (
            f"The unsplit model is not finite on the {verification['inputs']} inputs, at "
            f"'{failed['id']}', so they can prove nothing about the stages. {remedy}"
        )
    stage = stages[failed["stage"]]
    remedy = _remedy(graph, stages, stage)
    if coded := _coded_before(stages, failed):
        is_lossy = any(runtimes.get(s.runtime).precision != "float32" for s in stages)
        remedy = _transfer_remedy(coded) + (f" {remedy}" if is_lossy else "")
    is_inside = all(t["passed"] for t in verification["tensors"] if t["role"] != "boundary")
    if is_inside and failed["measure"] == ROOT_MEAN_SQUARE:
        remedy += " The outputs are within the limit, so a split at another place may pass."
    return (
        f"The split does not match the unsplit model: '{failed['id']}', from stage "
        f"{stage.index + 1} on {runtimes.get(stage.runtime).label}, {failed['problem']} (the limit "
        f"is {failed['tolerance']:g}). {remedy}"
    )


def _coded_before(stages: list[WiredStage], failed: ComparedTensor) -> list[WiredStage]:
    own = stages[failed["stage"]]
    earlier = [stage for stage in stages[: own.index] if stage.codings]
    return [*earlier, own] if failed["id"] in own.codings else earlier


def _transfer_remedy(coded: list[WiredStage]) -> str:
    """The coarsest is most likely to blame, and of several, the last."""
    stage = max(coded, key=lambda each: (each.transfer == "int8", each.index))
    finer = "as float16 or exactly" if stage.transfer == "int8" else "exactly"
    return (
        f"Split {stage.index + 1} sends {name_some(list(stage.codings), 3)} as {stage.transfer}. "
        f"Send that split {finer}, or move it."
    )


def _remedy(graph: Graph, stages: list[WiredStage], failed: WiredStage) -> str:
    stage_of = {key: stage.index for stage in stages for key in stage.nodes}
    pairs = list(quantised_pairs(graph))
    for first, second in pairs:
        if stage_of[first] != stage_of[second]:
            return (
                f"The split parts '{first}' from '{second}'. They belong to one quantised group, "
                f"which rounds differently when it is cut. Cut after a {QUANTISE_OP} node or "
                "between groups, or let Stagecut choose the cuts."
            )
    if pairs:
        return (
            "The runtime fuses the stages differently from the whole model, and quantisation turns "
            "those roundings into whole steps. Move the split, ideally to the end of a block."
        )
    for stage in reversed(stages[: failed.index + 1]):
        if runtimes.get(stage.runtime).precision in ("int8", "int4"):
            return (
                f"Errors add up from stage to stage. Give stage {stage.index + 1} or one before it "
                "a target with more bits, or try more real sample inputs."
            )
    if failed.runtime == formats.get(graph.format).default_target:
        return "Move the split, or try real sample inputs."
    return "Try another target for that stage, or real sample inputs."
