"""Write a plan's stages into a folder, and verify them there."""

import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import cast

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.execution.bundle import noise, transfers
from partitioner.execution.bundle.accuracy import Exam, lossy_choices
from partitioner.execution.bundle.checking import Checked, check_bundle
from partitioner.execution.bundle.coding import as_written
from partitioner.execution.bundle.compare import stage_tolerances
from partitioner.execution.bundle.cutting import cut_each, cut_stages, cut_with
from partitioner.execution.bundle.decoding.planning import script_for, why_no_conversations
from partitioner.execution.bundle.decoding.proof import TEXTS
from partitioner.execution.bundle.decoding.recording import cannot_generate
from partitioner.execution.bundle.errands import is_large
from partitioner.execution.bundle.manifest import (
    BUNDLE_VERSION,
    SAMPLE_NAME,
    Manifest,
    StageEntry,
    Wiring,
    engines_of,
    write_manifest,
)
from partitioner.execution.bundle.reference import Reference
from partitioner.execution.bundle.state import describe_generation, describe_state
from partitioner.execution.bundle.streams import stream_of
from partitioner.execution.bundle.trials import Trial
from partitioner.execution.bundle.verification import (
    Verification,
    add_generation,
    add_stream,
    conclude,
    require_passed,
)
from partitioner.execution.memory import give_back_freed
from partitioner.execution.model import Model
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.execution.workload import Workload
from partitioner.graph.fitting import describe_answer, describe_inputs, describe_outputs
from partitioner.graph.graph import Graph
from partitioner.graph.indivisible import indivisible_note
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.rival import compressed_input
from partitioner.plan.wiring import WiredStage, wire
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.targets.availability import require_supported

_FIXED_BATCH = (
    "The unsplit model fails on a batch of two, though its inputs allow any. The stages were "
    "compared on one sample."
)


def write_unverified(work: Workload, plan: Plan) -> tuple[Path, Wiring]:
    """Stages that are only to be timed."""
    folder, stages = _make_way(work, plan)
    cut = cut_stages(work.model, dict.fromkeys(stages, folder), [], work.feeds, work.progress)
    return folder, wiring_of(work.model.graph, stages, cut["entries"])


def write_each(work: Workload, plans: Sequence[Plan]) -> list[tuple[Path, Wiring] | StagecutError]:
    """Several plans that are only to be timed. One that cannot be written gives its error."""
    written: dict[int, tuple[Path, Wiring] | StagecutError] = {}
    if not is_large(work.model.graph):
        # If a child dies, the plans go one by one, which shows the one that is to blame.
        with contextlib.suppress(StagecutError):
            written = _write_side_by_side(work, plans)
    for number, plan in enumerate(plans):
        if number not in written:
            try:
                with work.progress.part(number, len(plans)):
                    written[number] = write_unverified(work, plan)
            except StagecutError as error:
                written[number] = error
    return [written[number] for number in range(len(plans))]


def _write_side_by_side(
    work: Workload, plans: Sequence[Plan]
) -> dict[int, tuple[Path, Wiring] | StagecutError]:
    ready, written = {}, dict[int, tuple[Path, Wiring] | StagecutError]()
    for number, plan in enumerate(plans):
        try:
            ready[number] = _make_way(work, plan)
        except StagecutError as error:
            written[number] = error
    places = [dict.fromkeys(stages, folder) for folder, stages in ready.values()]
    cuts = cut_each(work.model, places, work.feeds, work.progress)
    for (number, (folder, stages)), cut in zip(ready.items(), cuts, strict=True):
        if isinstance(cut, StagecutError):
            written[number] = cut
        else:
            written[number] = folder, wiring_of(work.model.graph, stages, cut)
    return written


def _make_way(work: Workload, plan: Plan) -> tuple[Path, list[WiredStage]]:
    graph, folder = work.model.graph, work.new_folder()
    stages = wire(graph, plan)
    require_supported(graph, stages)
    require_space(graph, stages, folder)
    return folder, stages


def write_bundle(
    model: Model,
    plan: Plan,
    folder: Path,
    progress: Progress,
    *,
    calibration: Feeds,
    verify_on: Sequence[Feeds],
    exam: Exam | None = None,
    kind: str = "generated",
    examples: Sequence[Feeds] = (),
) -> Manifest:
    """`calibration` sets the ranges of int8 stages. `exam` measures the accuracy.

    Of generated batches, only the last must suit the model. The first of `examples` that the
    stages run is saved with them. A language model is verified in conversations, which replace
    any batches but a user's arrays. Other state is also carried through calls in a row.
    """
    graph, source = model.graph, model.source
    stages = wire(graph, plan)
    require_space(graph, stages, folder)
    give_back_freed()  # by the search for the plan
    compared = noise.without_noise(graph, stages)
    twins = [stage for stage in compared if stage not in stages]
    drawn = noise.drawn_tensors(graph)
    wanted = (*(key for stage in compared for key in stage.outputs), *drawn)
    obstacle = why_no_conversations(graph, stages) if graph.decoder else None
    given_text = bool(model.samples and model.samples.passage)
    are_stand_ins = kind == "generated" or given_text
    with tempfile.TemporaryDirectory(prefix="stagecut-") as name:
        scratch, answers = Path(name), Path(name) / "answers.npy"
        optional = len(verify_on) - 1 if kind == "generated" else 0
        trials = [
            Trial(feeds, scratch / f"{number}.npz", wanted, optional=number < optional)
            for number, feeds in enumerate(verify_on)
        ]
        stream = stream_of(graph, trials) if graph.state and not graph.decoder else []
        wiring, script = wiring_of(graph, stages, []), None
        if graph.decoder and not obstacle:
            (scratch / "script").mkdir()
            script = script_for(model, stages, wiring, scratch / "script", progress)
        places = {**dict.fromkeys(stages, folder), **dict.fromkeys(twins, scratch)}
        with progress.span(0, 0.7):
            asked = (exam, describe_answer(graph), answers) if exam else None
            reference = Reference(trials + stream, asked, script, are_stand_ins)
            cut = cut_with(model, places, reference, calibration, progress, may_link=False)
        entries, recording = cut["entries"], cut["recording"]
        wiring, conversations = wiring_of(graph, stages, entries[: len(stages)]), None
        wiring.pop("generation", None)
        written = as_written(stages, entries)
        if script and recording and (generation := recording["generation"]):
            script = replace(script, lossy=tuple(lossy_choices(written)))
            wiring["generation"], conversations = generation, (script, recording)
            trials = [script.plain_trial(recording), *(() if are_stand_ins else trials)]
        write_manifest(folder, wiring)
        if drawn:
            located: dict[WiredStage, StageEntry] = {
                stage: {**entry, "file": str(places[stage] / entry["file"])}
                for stage, entry in zip(places, entries, strict=True)
            }
            write_manifest(scratch, wiring_of(graph, compared, [located[s] for s in compared]))
        tolerances = stage_tolerances(graph, written)
        accepted, calls = ([t for t in each if t.path.exists()] for each in (trials, stream))
        with progress.span(0.7, 1):
            checking = Task(
                check_bundle,
                folder=folder,
                twins=scratch if drawn else None,
                drawn=drawn,
                trials=[*accepted, *calls],
                tolerances={stage.index: tolerances[stage.index] for stage in compared},
                is_real=kind == "given",
                exam=(exam, answers) if exam else None,
                examples=examples,
                modules=source.modules,
                frugal=cut["frugal"],
                conversations=conversations,
            ).using(*engines_of(wiring))
            checked = call(progress, "Verifying", checking)
    verification = _verdict(graph, written, checked, cut["reference"], kind, are_stand_ins)
    if len(accepted) < len(trials):
        verification["notes"].append(_FIXED_BATCH)
    if stream:
        add_stream(verification, len(calls))
    require_passed(graph, written, verification)
    sizes = {key: transfers.Sizes(*own) for key, own in checked["sizes"].items()}
    splits = transfers.describe_transfers(graph, written, entries, sizes)
    if kind == "given":
        transfers.remember(graph, written, sizes)
    notes = [*chain(*cut["notes"][: len(stages)]), *transfers.exact_notes(splits)]
    if len(stages) > 1 and (note := indivisible_note(graph)):
        notes.append(note)
    notes += [cannot_generate(obstacle)] if obstacle else recording["notes"] if recording else []
    if example_failure := checked["example_failure"]:
        notes.append(
            f"The bundle has no {SAMPLE_NAME}, as it does not run on generated values, and your "
            f"own are never copied. {example_failure}"
        )
    for note in (*notes, *verification["notes"]):
        progress.notice(note)
    found: dict[str, object] = {"notes": notes, "verification": verification, "transfers": splits}
    crossing = [split["compressed_bytes"] for split in splits]
    rival = compressed_input(graph, written, crossing, on_samples=kind == "given")
    found |= {"compressed_input": rival, "reused": cut["reused"], "files": {}}
    return cast(Manifest, {**wiring, **found})


def _verdict(
    graph: Graph,
    stages: Sequence[WiredStage],
    checked: Checked,
    reference: str,
    kind: str,
    are_stand_ins: bool,
) -> Verification:
    basis, tolerance = f"{kind} inputs", stage_tolerances(graph, stages)[-1]
    if proof := checked["generation"]:
        basis = TEXTS[proof["text"]] + ("" if are_stand_ins else " and the given inputs")
    verification = conclude(graph, checked["tensors"], tolerance, reference, kind, basis)
    if accuracy := checked["accuracy"]:
        verification["accuracy"] = {**accuracy, "lossy": list(lossy_choices(stages))}
    if proof:
        add_generation(verification, proof)
    return verification


def require_space(graph: Graph, stages: Sequence[WiredStage], folder: Path) -> None:
    written, floats = 0, [0]
    for stage in stages:
        runtime, nodes = runtimes.get(stage.runtime), [graph.by_id[key] for key in stage.nodes]
        written += runtime.weight_bytes(graph, nodes)
        if runtime.node_weight_bytes:  # it is quantised from a copy in floats
            floats.append(sum(w.nbytes for w in {w for node in nodes for w in node.weights}))
    limits.require_space(folder, written + max(floats), "Writing the stages")


def wiring_of(graph: Graph, stages: list[WiredStage], entries: list[StageEntry]) -> Wiring:
    crossing = dict.fromkeys(key for stage in stages for key in (*stage.inputs, *stage.outputs))
    wiring: Wiring = {
        "version": BUNDLE_VERSION,
        "model": {"name": graph.name, "format": graph.format},
        "inputs": describe_inputs(graph),
        "outputs": describe_outputs(graph),
        "stages": entries,
        "tensors": {key: graph.tensors[key].to_dict() for key in crossing},
    }
    if any(stage.transfer for stage in stages):
        wiring["link_mbps"] = transfers.link_speeds(stages)
    if graph.state:
        wiring["state"] = describe_state(graph)
    if graph.decoder:
        wiring["generation"] = describe_generation(graph, stages)
    return wiring
