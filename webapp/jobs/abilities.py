"""What a job needs of a worker, and what this machine offers."""

from partitioner.execution.executors import cluster_address
from partitioner.operations import JOBS
from partitioner.operations.base import OnPlan
from partitioner.plan import runtimes
from partitioner.plan.plan import PlanDict
from partitioner.spec import Options, Role
from partitioner.targets.availability import why_unavailable

CLUSTER = "ray"
ALL = (*runtimes.RUNTIMES, CLUSTER)


def offered() -> list[str]:
    names = [name for name, target in runtimes.RUNTIMES.items() if not why_unavailable(target)]
    return [*names, CLUSTER] if cluster_address() else names


def needed(kind: str, plan: PlanDict | None, params: Options) -> list[str]:
    if kind not in JOBS:
        return []
    spec, names = JOBS[kind].Spec, set()
    for stage in plan["stages"] if plan and issubclass(spec, OnPlan) else ():
        is_remote = spec.runs_pipeline and stage.get("custom", {}).get("resource")
        names.add(CLUSTER if is_remote else str(stage["target"]))
    for name in spec.marked(Role.RUNS):
        given = params.get(spec.model_fields[name].serialization_alias or name, [])
        for target in given if isinstance(given, list) else [given]:
            names.add(target if isinstance(target, str) else target["target"])
    return sorted(names)
