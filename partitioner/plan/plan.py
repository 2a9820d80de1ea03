"""A plan: an ordered list of stages, each a set of nodes with a target."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any, NotRequired, Protocol

from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.graph.caching import check_conversations
from partitioner.graph.graph import Graph
from partitioner.plan import cuts, markers, runtimes
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.fit import best_runs
from partitioner.plan.decoding.search import Search
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.documents import PLAN_VERSION as PLAN_VERSION
from partitioner.plan.documents import malformed, read_json, stages_in
from partitioner.plan.machine import THIS_MACHINE, Machine, MachineDict
from partitioner.plan.planner import Placed, Planner
from partitioner.plan.request import MARGIN, Request
from partitioner.plan.sending import CODINGS, Coding
from partitioner.plan.state import keep_state_whole
from partitioner.plan.target import CustomTarget
from partitioner.plan.validate import (
    blockers_first,
    check_assignment,
    check_stage_count,
    place_inputs,
)
from partitioner.runtime.files import written_aside
from partitioner.wording import name_some, plural

Targets = str | CustomTarget | Sequence[str | CustomTarget] | None


class StageDict(TypedDict):
    nodes: list[str]
    target: str | None
    custom: NotRequired[MachineDict]
    transfer: NotRequired[Coding]
    # The first release's name for a `transfer` in float16.
    half_transfer: NotRequired[bool]


class PlanDict(TypedDict):
    version: int
    stages: list[StageDict]


class HasGraph(Protocol):
    @property
    def graph(self) -> Graph: ...


@dataclass(frozen=True)
class Stage:
    """Without a target, a stage runs on the runtime of the model's own format.

    `custom` describes the machine that it is meant for. The float32 tensors that it hands to
    later stages travel as its `transfer` says, which `sending` sets.
    """

    nodes: tuple[str, ...]
    target: str | None = None
    custom: CustomTarget | None = None
    half_transfer: bool = False
    int8_transfer: bool = False

    @property
    def transfer(self) -> Coding | None:
        return "int8" if self.int8_transfer else "float16" if self.half_transfer else None

    def sending(self, coding: Coding | None) -> "Stage":
        if coding is not None and coding not in CODINGS:
            raise StagecutError(
                "invalid_plan", f"A split cannot travel as {coding!r}. Choose float16 or int8."
            )
        return replace(self, half_transfer=coding == "float16", int8_transfer=coding == "int8")

    @property
    def machine(self) -> Machine:
        return self.custom.machine if self.custom else THIS_MACHINE

    def on(self, target: CustomTarget) -> "Stage":
        return replace(self, target=target.target, custom=None if target.is_plain else target)

    def to_dict(self) -> StageDict:
        stage = StageDict(nodes=list(self.nodes), target=self.target)
        if self.custom:
            stage["custom"] = self.custom.to_dict()
        if self.transfer:
            stage["transfer"] = self.transfer
        if self.transfer == "float16":
            stage["half_transfer"] = True
        return stage


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]

    @classmethod
    def from_cuts(
        cls, model: Graph | HasGraph, nodes: Sequence[str | Sequence[str]], targets: Targets = None
    ) -> "Plan":
        """End a stage at each of `nodes`, with all its ancestors that are not yet placed."""
        graph = _graph(model)
        return cls._assemble(graph, cuts.groups_from_cuts(graph, nodes), targets)

    @classmethod
    def balanced(
        cls,
        model: Graph | HasGraph,
        stages: int,
        targets: Targets = None,
        *,
        seconds: float = 2.0,
        context: int | None = None,
        streams: int | None = None,
        margin: float = MARGIN,
    ) -> "Plan":
        """The best cuts whose estimated throughput is within `margin` of the highest: narrow, and
        at blocks' ends. `auto_split` has more to offer."""
        graph = _graph(model)
        check_conversations(graph, context, streams)
        request = Request(CostModel(graph), per_stage(graph, targets, stages), margin=margin)
        with blockers_first(graph):
            if graph.decoder:
                search = Search(request, Usage.of(graph, context, streams))
                return cls.from_placed(graph, search.placed(best_runs(search, lossy=False)))
            planner = Planner(request)
            return cls.from_placed(graph, planner.placed(planner.best(seconds)))

    @classmethod
    def from_markers(cls, model: Graph | HasGraph, targets: Targets = None) -> "Plan":
        """Follow the model's own split markers. Without any, there is one stage."""
        graph = _graph(model)
        return cls._assemble(graph, markers.marked_groups(graph), targets)

    @classmethod
    def whole(cls, model: Graph | HasGraph, target: str | CustomTarget | None = None) -> "Plan":
        """The unsplit model, as a plan of one stage."""
        return cls.from_cuts(model, [], target)

    @classmethod
    def from_placed(cls, model: Graph | HasGraph, placed: Placed) -> "Plan":
        """From a list of (nodes, target)."""
        groups, targets = zip(*placed, strict=True)
        return cls._assemble(_graph(model), groups, targets)

    @classmethod
    def _assemble(cls, graph: Graph, groups: Sequence[Sequence[str]], targets: Targets) -> "Plan":
        plan = cls(tuple(Stage(tuple(group)) for group in groups))
        return plan.with_targets(graph, targets).checked(graph)

    @property
    def is_emulated(self) -> bool:
        return any(
            stage.machine.is_emulated or (stage.target and runtimes.get(stage.target).emulated)
            for stage in self.stages
        )

    def with_targets(self, model: Graph | HasGraph, targets: Targets) -> "Plan":
        """The same cuts with other targets: one for all stages, or one for each."""
        if not targets:
            return self
        chosen = per_stage(_graph(model), targets, len(self.stages))
        return Plan(tuple(map(Stage.on, self.stages, chosen)))

    def with_half_transfer(self, numbers: Collection[int]) -> "Plan":
        """The same plan, with float16 transfer after the stages of these numbers, from 1."""
        return self.with_transfers(dict.fromkeys(numbers, "float16"))

    def with_transfers(self, codings: Mapping[int, Coding | None]) -> "Plan":
        """The same plan, with these splits, from 1, in "float16", in "int8", or exact for None."""
        if not set(codings) <= set(range(1, len(self.stages))):
            raise StagecutError(
                "invalid_plan",
                f"The plan has {plural(len(self.stages) - 1, 'split')}, numbered from 1.",
            )
        numbered = enumerate(self.stages, 1)
        return Plan(tuple(s.sending(codings.get(n, s.transfer)) for n, s in numbered))

    def checked(self, model: Graph | HasGraph) -> "Plan":
        """This plan with its nodes in order and every target named, if it fits the model.

        A cut among the nodes of a cache or state moves to just after them, or else before them.
        """
        graph = _graph(model)
        stage_of = check_assignment(graph, [stage.nodes for stage in self.stages])
        if graph.state:
            stage_of = keep_state_whole(graph, stage_of)
        groups = place_inputs(graph, stage_of, len(self.stages))
        stages = []
        for group, stage in zip(groups, self.stages, strict=True):
            (target,) = per_stage(graph, stage.custom or stage.target, 1)
            stages.append(replace(stage, nodes=tuple(group)).on(target))
        return Plan(tuple(stages))

    def moved_note(self, graph: Graph, given: "Plan") -> str | None:
        """What checking the plan `given` has changed, to make this one."""
        moved = [
            key
            for before, after in zip(given.stages, self.stages, strict=True)
            for key in sorted({graph.node(name).id for name in before.nodes} - set(after.nodes))
            if not graph.by_id[key].is_input
        ]
        reason = "since a cut never parts a cache or state from the nodes that work on it"
        return f"Moved to another stage, {reason}: {name_some(moved, 3)}." if moved else None

    def to_dict(self) -> PlanDict:
        return {"version": PLAN_VERSION, "stages": [stage.to_dict() for stage in self.stages]}

    @classmethod
    def from_dict(cls, data: Any) -> "Plan":
        return cls(tuple(_read_stage(n, stage) for n, stage in enumerate(stages_in(data), 1)))

    def save(self, path: str | os.PathLike[str]) -> None:
        with written_aside(path) as aside:
            aside.write_text(json.dumps(self.to_dict(), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        return cls.from_dict(read_json(Path(path)))


def _graph(model: Graph | HasGraph) -> Graph:
    return model if isinstance(model, Graph) else model.graph


def per_stage(graph: Graph, targets: Targets, count: int) -> list[CustomTarget]:
    check_stage_count(count)
    default = runtimes.choose(None, graph.format).name
    given = [targets] if isinstance(targets, str | CustomTarget) else [*(targets or [default])]
    if len(given) not in (1, count):
        raise StagecutError(
            "invalid_plan",
            f"The plan has {plural(count, 'stage')} but {len(given)} targets. "
            "Give one target for all stages, or one for each.",
        )
    chosen = [_parsed(t, default) if isinstance(t, str) else t for t in given]
    for target in chosen:
        runtimes.choose(target.target, graph.format)
    return chosen * count if len(chosen) == 1 else chosen


def _parsed(text: str, runtime: str) -> CustomTarget:
    """Settings alone, such as `memory=1GB`, are for the model's own runtime."""
    return CustomTarget.parse(f"{runtime},{text}" if "=" in text.partition(",")[0] else text)


def _read_stage(number: int, data: Any) -> Stage:
    nodes = data.get("nodes") if isinstance(data, dict) else None
    if not isinstance(nodes, list) or not all(map(isinstance, nodes, repeat(str))):
        raise malformed(f"stage {number} has no list of node ids")
    target = data.get("target")
    if not isinstance(target, str | None):
        raise malformed(f"the target of stage {number} is not a name")
    custom = CustomTarget.from_dict(target or "", data["custom"]) if data.get("custom") else None
    coding = data.get("transfer", "float16" if data.get("half_transfer") is True else None)
    # A program that knows only `half_transfer` turns that off, and passes the rest on.
    is_off = coding == "float16" and data.get("half_transfer") is False
    return Stage(tuple(nodes), target, custom).sending(None if is_off else coding)
