"""What a job needs of a worker, and what this machine offers."""

from collections.abc import Iterator
from typing import Any

from partitioner import targets
from partitioner.pipeline.executors import cluster_address
from partitioner.targets.availability import why_unavailable

CLUSTER = "ray"
ALL = (*targets.TARGETS, CLUSTER)
_RUN_PIPELINES = ("benchmark", "train", "federate")


def offered() -> list[str]:
    own = [name for name, target in targets.TARGETS.items() if not why_unavailable(target)]
    return [*own, CLUSTER] if cluster_address() else own


def needed(kind: str, plan: dict[str, Any] | None, params: dict[str, Any]) -> list[str]:
    def names() -> Iterator[str]:
        for stage in plan["stages"] if plan and kind in (*_RUN_PIPELINES, "partition") else ():
            remote = kind in _RUN_PIPELINES and stage.get("custom", {}).get("resource")
            yield CLUSTER if remote else stage["target"]
        for target in filter(None, (*params.get("targets", ()), params.get("accelerator"))):
            yield target if isinstance(target, str) else target["target"]

    return sorted(set(names()))
