"""A plan: an ordered list of stages, each a set of nodes with a target."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from partitioner import targets as catalogue
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan import balance, cuts, markers
from partitioner.plan.validate import check_assignment, place_inputs

PLAN_VERSION = 1

Targets = str | Sequence[str] | None


class HasGraph(Protocol):
    @property
    def graph(self) -> Graph: ...


@dataclass(frozen=True)
class Stage:
    """Without a target, a stage runs on the runtime of the model's own format."""

    nodes: tuple[str, ...]
    target: str | None = None


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]

    @classmethod
    def from_cuts(
        cls, model: Graph | HasGraph, nodes: Sequence[str], targets: Targets = None
    ) -> "Plan":
        """End a stage at each of `nodes`, with all its ancestors that are not yet placed."""
        graph = _graph(model)
        return cls._assemble(graph, cuts.groups_from_cuts(graph, nodes), targets)

    @classmethod
    def balanced(cls, model: Graph | HasGraph, stages: int, targets: Targets = None) -> "Plan":
        """Cut into `stages` stages of about equal work."""
        graph = _graph(model)
        names = _per_stage(graph, targets, max(stages, 1))
        return cls._assemble(graph, balance.balanced_groups(graph, stages, names), names)

    @classmethod
    def from_markers(cls, model: Graph | HasGraph, targets: Targets = None) -> "Plan":
        """Follow the model's own split markers. Without any, there is one stage."""
        graph = _graph(model)
        return cls._assemble(graph, markers.marked_groups(graph), targets)

    @classmethod
    def whole(cls, model: Graph | HasGraph, target: str | None = None) -> "Plan":
        """The unsplit model, as a plan of one stage."""
        return cls.from_cuts(model, [], target)

    @classmethod
    def _assemble(cls, graph: Graph, groups: list[list[str]], targets: Targets) -> "Plan":
        plan = cls(tuple(Stage(tuple(group)) for group in groups))
        return plan.with_targets(graph, targets).checked(graph)

    def with_targets(self, model: Graph | HasGraph, targets: Targets) -> "Plan":
        """The same cuts with other targets: one for all stages, or one for each."""
        if not targets:
            return self
        names = _per_stage(_graph(model), targets, len(self.stages))
        return Plan(tuple(Stage(s.nodes, n) for s, n in zip(self.stages, names, strict=True)))

    def checked(self, model: Graph | HasGraph) -> "Plan":
        """This plan with its nodes in order and every target named, if it fits the model."""
        graph = _graph(model)
        stage_of = check_assignment(graph, [stage.nodes for stage in self.stages])
        groups = place_inputs(graph, stage_of, len(self.stages))
        return Plan(
            tuple(
                Stage(tuple(group), catalogue.choose(stage.target, graph.format).name)
                for group, stage in zip(groups, self.stages, strict=True)
            )
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": PLAN_VERSION,
            "stages": [{"nodes": list(s.nodes), "target": s.target} for s in self.stages],
        }

    @classmethod
    def from_dict(cls, data: Any) -> "Plan":
        if isinstance(data, list):
            data = {"stages": data}
        if not isinstance(data, dict) or not isinstance(data.get("stages"), list):
            raise _malformed("it has no list of stages")
        if data.get("version", PLAN_VERSION) != PLAN_VERSION:
            raise StagecutError(
                "unsupported_version",
                f"The plan has version {data['version']!r}, and this Stagecut reads version "
                f"{PLAN_VERSION}. Upgrade Stagecut.",
            )
        return cls(tuple(_read_stage(n, stage) for n, stage in enumerate(data["stages"], 1)))

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps(self.to_dict(), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        try:
            # From bytes, json finds the encoding itself: editors add byte-order marks.
            return cls.from_dict(json.loads(Path(path).read_bytes()))
        except OSError as error:
            raise StagecutError(
                "file_not_found", f"The plan '{path}' cannot be read: {error.strerror}."
            ) from None
        except (ValueError, RecursionError) as error:
            raise _malformed(f"it is not JSON ({error})") from None


def _graph(model: Graph | HasGraph) -> Graph:
    return model if isinstance(model, Graph) else model.graph


def _per_stage(graph: Graph, targets: Targets, count: int) -> list[str]:
    given: list[str | None] = (
        [targets] if isinstance(targets, str) else [*(targets or ())] or [None]
    )
    if len(given) not in (1, count):
        raise StagecutError(
            "invalid_plan",
            f"The plan has {count} stage(s) but {len(given)} targets. "
            "Give one target for all stages, or one for each.",
        )
    names = [catalogue.choose(name, graph.format).name for name in given]
    return names * count if len(names) == 1 else names


def _read_stage(number: int, data: Any) -> Stage:
    nodes = data.get("nodes") if isinstance(data, dict) else None
    if not isinstance(nodes, list) or not all(isinstance(node, str) for node in nodes):
        raise _malformed(f"stage {number} has no list of node ids")
    if not isinstance(data.get("target"), str | None):
        raise _malformed(f"the target of stage {number} is not a name")
    return Stage(tuple(nodes), data.get("target"))


def _malformed(reason: str) -> StagecutError:
    return StagecutError(
        "invalid_plan",
        f"The plan cannot be read: {reason}. A plan looks like "
        '{"version": 1, "stages": [{"nodes": ["conv", "pool"], "target": "tf"}]}.',
    )
