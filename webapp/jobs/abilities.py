"""What a job needs of a worker, and what this machine offers."""

from partitioner.execution.bundle.manifest import StageEntry
from partitioner.execution.executors import cluster_address
from partitioner.operations import JOBS
from partitioner.operations.base import OnPlan
from partitioner.plan import runtimes
from partitioner.plan.plan import PlanDict, StageDict
from partitioner.spec import Options, Role
from partitioner.targets.availability import why_unavailable
from webapp.machines import addresses

CLUSTER, MACHINES = "ray", "machines"
ALL = (*runtimes.RUNTIMES, CLUSTER, MACHINES)


def offered() -> list[str]:
    names = [name for name, target in runtimes.RUNTIMES.items() if not why_unavailable(target)]
    if cluster_address():
        names.append(CLUSTER)
    # Ray's driver must be on a node, and the head is the only one that has Stagecut.
    return [*names, MACHINES] if addresses.is_here() else names


def to_run(stage: StageDict | StageEntry) -> str:
    """What a worker needs to run this stage where its target says."""
    machine = stage.get("custom")
    if machine and machine.get("machine_name"):
        return MACHINES
    return CLUSTER if machine and machine.get("resource") else str(stage["target"])


def needed(kind: str, plan: PlanDict | None, params: Options) -> list[str]:
    if kind not in JOBS:
        return []
    spec, names = JOBS[kind].Spec, set()
    for stage in plan["stages"] if plan and issubclass(spec, OnPlan) else ():
        names.add(to_run(stage) if spec.runs_pipeline else str(stage["target"]))
        if stage["target"] == runtimes.AUTO and to_run(stage) == MACHINES:
            names.add(MACHINES)  # its runtimes are timed there
    on_machines = bool(params.get("machines"))
    for name in spec.marked(Role.RUNS):
        given = params.get(spec.model_fields[name].serialization_alias or name, [])
        for target in given if isinstance(given, list) else [given]:
            names.add(target if isinstance(target, str) else target["target"])
            on_machines |= not isinstance(target, str) and to_run(target) == MACHINES
    # A search only reads what the machines have measured, unless it is to measure more.
    measures = kind != "autosplit" or params.get("profile") or params.get("measure")
    if on_machines and (measures or runtimes.AUTO in names):
        names.add(MACHINES)
    return sorted(names)
