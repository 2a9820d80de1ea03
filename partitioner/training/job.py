"""Everything that the processes of one training run must agree on."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from partitioner.data.binding import Binding
from partitioner.data.preparation import Objective
from partitioner.execution.schedule import RUN_AHEAD, SCHEDULES, Schedule
from partitioner.graph.graph import Tensor
from partitioner.plan.wiring import Link, WiredStage, links
from partitioner.training.checkpoints import Position
from partitioner.training.fit import Fit

# A socket holds a few hundred notes of free slots, and a receiver must never wait to leave one.
_MOST_ON_A_LINK = 64


@dataclass(frozen=True)
class StageFacts:
    """What was learnt while a stage was written. Weights are named `layer/number`."""

    file: Path
    trainable: list[str]
    # For each array of batch statistics: its momentum, to the power of its calls in this stage.
    decays: dict[str, float]

    @property
    def changing(self) -> list[str]:
        return [*self.trainable, *self.decays]


@dataclass(frozen=True)
class TrainingJob:
    fit: Fit
    micro_batches: int
    must_recompute: frozenset[int]
    stages: list[WiredStage]
    facts: list[StageFacts]
    tensors: dict[str, Tensor]
    differentiable: frozenset[str]
    objectives: list[Objective]
    names_outputs: bool
    mask_models: dict[str, Path]
    binding: Binding
    data_folder: Path
    checkpoint_folder: Path
    fingerprint: str
    start: Position
    modules: tuple[str, ...]
    # Frozen stages that compute each sample once.
    cached: frozenset[int] = frozenset()

    @cached_property
    def forward_links(self) -> list[Link]:
        """Model inputs and labels need no link, as each stage reads them from the data."""
        return [link for link in links(self.stages, ()) if link.source is not None]

    @cached_property
    def backward_links(self) -> list[Link]:
        mirrored = (
            Link(link.sink, link.source, tuple(t for t in link.tensors if t in self.differentiable))
            for link in self.forward_links
        )
        return [link for link in mirrored if link.tensors]

    def kept_tensors(self, cached: Collection[int]) -> set[str]:
        """What those stages hand on to others, and so must keep for each sample."""
        leaving = (x for x in self.forward_links if x.source in cached and x.sink not in cached)
        return {tensor for link in leaving for tensor in link.tensors}

    @property
    def capacity(self) -> int:
        """A message keeps its slot while an emulated link carries it."""
        on_link = min(self.micro_batches, _MOST_ON_A_LINK) if self.is_emulated else 0
        return max(len(self.stages) + RUN_AHEAD, on_link)

    @property
    def is_emulated(self) -> bool:
        return any(stage.machine.is_emulated for stage in self.stages)

    @property
    def ranks(self) -> list[tuple[int, int]]:
        """(replica, stage) of each process. The first one leads."""
        return [(r, s) for r in range(self.fit.replicas) for s in range(len(self.stages))]

    @property
    def is_on_cluster(self) -> bool:
        return any(stage.machine.is_remote for stage in self.stages)

    def schedule(self, micro_batches: int) -> Schedule:
        return SCHEDULES[self.fit.schedule](len(self.stages), micro_batches)

    def state_file(self, saved_in: str, replica: int, stage: int) -> Path:
        return self.checkpoint_folder / saved_in / f"stage_{stage + 1}_replica_{replica + 1}.npz"

    def shared_weights(self, first: int, second: int) -> list[str]:
        """What two stages, or two copies of one, must keep equal."""
        return sorted({*self.facts[first].changing} & {*self.facts[second].changing})

    def with_replicas(self, count: int) -> "TrainingJob":
        return replace(self, fit=self.fit.model_copy(update={"replicas": count}))

    def files_of(self, stage: int) -> list[Path]:
        """What a stage's process reads. It gets no inputs or labels that are not its own."""
        objectives = self.objectives_of(stage)
        masks = [self.mask_models[o.tensor] for o in objectives if o.tensor in self.mask_models]
        feeds = []
        for part in filter(None, (self.binding.training, self.binding.validation)):
            keys = part.inputs if masks else self.stages[stage].inputs
            feeds += [feed for key, feed in part.inputs.items() if key in keys]
            feeds += part.loss_feeds(objectives)
        arrays = dict.fromkeys(name for feed in feeds for name in (feed.file, feed.order) if name)
        files = [self.facts[stage].file, *masks, *(self.data_folder / name for name in arrays)]
        if saved_in := self.start.saved_in:
            files += (self.checkpoint_folder / saved_in).glob(f"stage_{stage + 1}_*.npz")
        return files

    def objectives_of(self, stage: int) -> list[Objective]:
        return [o for o in self.objectives if o.tensor in self.stages[stage].outputs]

    def label(self, objective: Objective, name: str) -> str:
        """A figure's key in the history, as Keras would name it."""
        return f"{objective.output}_{name}" if self.names_outputs else name
