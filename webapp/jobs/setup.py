"""What a job ran: its plan's stages, its data sets and its options, as people name them."""

from collections.abc import Iterator, Sequence
from typing import NotRequired

from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from partitioner.data.file import given_options
from partitioner.graph.graph import Graph
from partitioner.operations import JOBS
from partitioner.operations.base import OnPlan, Sampled
from partitioner.plan.machine import MachineDict
from partitioner.plan.plan import Plan, PlanDict
from partitioner.plan.sending import Coding
from partitioner.spec import Options
from partitioner.wording import name_some
from webapp.jobs.models import DATA_PARAMS, Job
from webapp.library.options import samples_of

_MOST_ENDS_NAMED = 3


class JobStage(TypedDict):
    """`cut` is the block that it ends with, or else its last nodes. The last stage has none."""

    target: str
    custom: NotRequired[MachineDict]
    node_count: int
    cut: str | None
    transfer: Coding | None


class JobSetup(TypedDict):
    """What a job ran, under the names of that time.

    Only a job that runs its plan has `stages`. `data` names the data sets, by parameter, and
    `options` are those that differ from the defaults.
    """

    plan_name: str | None
    stages: list[JobStage]
    data: dict[str, str]
    options: Options


def setup_of(job: Job) -> JobSetup:
    return {
        "plan_name": job.plan_name or None,
        "stages": job.stages,
        "data": dict(_data_names(job)),
        "options": _chosen_options(job),
    }


def stages_to_keep(kind: str, document: PlanDict, graph: Graph | None) -> list[JobStage]:
    """Without the graph, a cut is named after its stage's last node."""
    if kind not in JOBS or not issubclass(JOBS[kind].Spec, OnPlan):
        return []
    stages, kept = Plan.from_dict(document).stages, []
    placed: list[str] = []
    for stage in stages:
        placed += stage.nodes
        described: JobStage = {
            "target": str(stage.target),
            "node_count": len(stage.nodes),
            "cut": None if stage is stages[-1] else _name_of_cut(placed, stage.nodes, graph),
            "transfer": stage.transfer,
        }
        if stage.custom:
            described["custom"] = stage.custom.to_dict()
        kept.append(described)
    return kept


def _name_of_cut(placed: Sequence[str], last_stage: Sequence[str], graph: Graph | None) -> str:
    if graph is None or not all(key in graph.by_id for key in placed):
        return last_stage[-1]
    if block := graph.outline.name_of_cut(placed):
        return block
    # Two cuts may share their last node, and differ in a branch.
    nodes = [graph.by_id[key] for key in reversed(last_stage)]
    read = {parent for node in nodes for parent in graph.parents(node)}
    ends = [node.id for node in nodes if node.id not in read and not node.is_input]
    return name_some(ends or last_stage[-1:], _MOST_ENDS_NAMED, quoted=False)


def samples_name_now(job: Job) -> str:
    """Of the model's own samples, which a job takes unless it is given others."""
    is_sampled = job.kind in JOBS and issubclass(JOBS[job.kind].Spec, Sampled)
    if job.model is None or not is_sampled or job.params.get("inputs") is not None:
        return ""
    return str(samples_of(job.model) or "")


def _data_names(job: Job) -> Iterator[tuple[str, str]]:
    if job.samples_name:
        yield "inputs", job.samples_name
    for key in DATA_PARAMS:
        named = job.params.get(key)
        if isinstance(named, int):
            # Version 0.1.0 kept no name of one that was deleted.
            yield key, job.data_files.get(str(named), {}).get("name", "a deleted data set")
        elif named:
            yield key, named


def _chosen_options(job: Job) -> Options:
    if job.kind not in JOBS:
        return given_options(job.params) if job.kind == "read_data" else {}
    given = {key: value for key, value in job.params.items() if key not in DATA_PARAMS}
    if "preset" in given:  # it has defaults of its own
        return given
    defaults = {
        field.serialization_alias or name: to_jsonable_python(field.default)
        for name, field in JOBS[job.kind].Spec.model_fields.items()
        if not field.is_required()
    }
    return {key: value for key, value in given.items() if value != defaults.get(key)}
