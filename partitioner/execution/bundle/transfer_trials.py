"""Tries a plan's transfers on the model's samples, for a search that may spend some error."""

import tempfile
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.execution.bundle import noise, transfers
from partitioner.execution.bundle.coding import as_written
from partitioner.execution.bundle.compare import INT8_TRANSFER_TOLERANCE, compare
from partitioner.execution.bundle.decoding.passage import own_passage
from partitioner.execution.bundle.decoding.plain import empty_caches
from partitioner.execution.bundle.export import export_stages
from partitioner.execution.bundle.manifest import Wiring, engines_of, write_manifest
from partitioner.execution.bundle.trials import Trial
from partitioner.execution.bundle.turns import PipelineInTurns
from partitioner.execution.bundle.writing import require_space, wiring_of
from partitioner.execution.model import Model
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.graph.caching import chunk_tokens
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, storable
from partitioner.runtime.engines import engine_class
from partitioner.runtime.generation.steps import Row, model_inputs

_PROMPT_TOKENS = 32


class Tried(TypedDict):
    """`error` is the root mean square of the worst output's error, as a share of its own.

    It is infinite where they cannot be compared. `bytes` cross each split's link, for a sample or
    a token.
    """

    error: float
    bytes: list[int]


def try_transfers(model: Model, plan: Plan, progress: Progress) -> Tried:
    """On the model's samples. A language model can do with our sample text.

    The plan's own targets run, so the error includes theirs. Later estimates know the bytes.
    """
    graph = model.graph
    stages = wire(graph, plan)
    feeds = _feeds(model, wiring_of(graph, stages, []), progress)
    apart = graph.state_tensors | noise.noisy_tensors(graph)
    outputs = [port.tensor for port in graph.outputs if port.tensor not in apart]
    wanted = (*outputs, *(key for stage in stages for key in stage.codings))
    with tempfile.TemporaryDirectory(prefix="stagecut-") as name:
        folder = Path(name)
        require_space(graph, stages, folder)
        trial = Trial(feeds, folder / "unsplit.npz", wanted)
        cutting = Task(export_stages, model.source, dict.fromkeys(stages, folder), [trial], feeds)
        with progress.span(0, 0.7):
            cut = call(progress, "Cutting", cutting.using(*graph.traits.frameworks))
        write_manifest(folder, wiring := wiring_of(graph, stages, cut["entries"]))
        running = Task(_run, folder, trial, outputs, model.source.modules, cut["frugal"])
        with progress.span(0.7, 1):
            error, listed = call(progress, "Trying transfers", running.using(*engines_of(wiring)))
    sizes = {key: transfers.Sizes(*own) for key, own in listed.items()}
    stages = as_written(stages, cut["entries"])
    transfers.remember(graph, stages, sizes)
    splits = transfers.describe_transfers(graph, stages, cut["entries"], sizes)
    return {
        "error": float("inf") if error is None else error,
        "bytes": [split["compressed_bytes"] for split in splits],
    }


def _feeds(model: Model, wiring: Wiring, progress: Progress) -> Feeds:
    graph, own = model.graph, model.samples
    if graph.decoder:
        passage = (own and own.passage) or own_passage(graph, model.tokenizer, progress)
        tokens = list(passage.tokens[: min(_PROMPT_TOKENS, chunk_tokens(graph))])
        return empty_caches(wiring) | model_inputs(wiring, [Row(0, 0, tokens)])
    if own is None:
        raise StagecutError(
            "samples_needed", "The error of a transfer is measured on real samples (`inputs`)."
        )
    return own.feeds


def _run(
    progress: Progress,
    folder: Path,
    trial: Trial,
    outputs: Sequence[str],
    modules: Sequence[str],
    frugal: Collection[str],
) -> tuple[float | None, dict[str, transfers.Sizes]]:
    pipeline = PipelineInTurns(folder, partial(engine_class, modules=modules), frugal)
    stages, errors, sizes = pipeline.manifest["stages"], [], dict[str, transfers.Sizes]()
    for index, _, values in pipeline.stage_by_stage([trial.feeds]):
        progress.update(index / len(stages), f"Trying the transfers of stage {index + 1}")
        sizes |= transfers.measure(pipeline.manifest, index, values, trial.feeds)
        for key in set(outputs).intersection(stages[index]["outputs"]):
            actual = storable(values[key])
            result = compare(trial.expected(key), actual, INT8_TRANSFER_TOLERANCE, is_real=True)
            errors.append(result["relative_error"])
    known = [error for error in errors if error is not None]
    return max(known) if errors and known == errors else None, sizes
