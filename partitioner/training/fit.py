"""How to train: the options that the command line, the API and Python share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.pipeline.schedule import SCHEDULES
from partitioner.training import names
from partitioner.wording import name_some

_LOWEST = {
    **dict.fromkeys(("batch_size", "epochs", "replicas", "micro_batches"), 1),
    **dict.fromkeys(("seed", "learning_rate", "momentum", "weight_decay", "validation_split"), 0),
    **dict.fromkeys(("checkpoint_seconds", "global_clipnorm"), 0),
}


@dataclass(frozen=True)
class Objective:
    """What is asked of one model output."""

    output: str
    tensor: str
    loss: str
    weight: float
    metrics: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Fit:
    """`loss`, `loss_weights` and `metrics` are given once, or by output name.

    Without a `loss`, one is chosen to suit each output's last activation. `recompute` is True for
    all stages, or their numbers from 1. `freeze` names nodes or nested models.
    """

    loss: str | Sequence[str] | Mapping[str, str] | None = None
    loss_weights: Sequence[float] | Mapping[str, float] | None = None
    metrics: Sequence[str] | Mapping[str, Sequence[str]] | None = None
    from_logits: bool = False
    optimizer: str = "adam"
    learning_rate: float | None = None
    momentum: float | None = None
    weight_decay: float | None = None
    global_clipnorm: float | None = None
    freeze: Sequence[str] = ()

    batch_size: int = 32
    epochs: int = 1
    shuffle: bool = True
    seed: int = 0
    validation_split: float = 0.0

    raw_pixels: bool = False
    crop: bool = False
    flip: bool = False
    standardise: bool = False

    micro_batches: int | None = None
    schedule: str = "1f1b"
    replicas: int = 1
    recompute: bool | Sequence[int] = False
    checkpoint_seconds: float = 60.0

    def __post_init__(self) -> None:
        for name, lowest in _LOWEST.items():
            value = getattr(self, name)
            if value is not None and not (math.isfinite(value) and value >= lowest):
                raise _invalid(f"{name} must be {lowest} or more, not {value}.")
        if self.validation_split >= 1 or (self.momentum or 0) > 1 or self.seed >= 2**31:
            raise _invalid("validation_split and momentum are fractions, and a seed is below 2^31.")
        if self.schedule.lower() not in SCHEDULES:
            raise _invalid(
                f"There is no schedule '{self.schedule}'. Choose {name_some([*SCHEDULES])}."
            )
        object.__setattr__(self, "schedule", self.schedule.lower())
        optimizer = names.canonical(self.optimizer, names.OPTIMIZERS, "optimizer")
        object.__setattr__(self, "optimizer", optimizer)
        if self.momentum and optimizer not in ("sgd", "rmsprop"):
            raise _invalid(f"Only sgd and rmsprop take a momentum, and {optimizer} does not.")

    def recomputing(self, stage_count: int) -> set[int]:
        if isinstance(self.recompute, bool):
            return set(range(stage_count)) if self.recompute else set()
        if not set(self.recompute) <= set(range(1, stage_count + 1)):
            raise _invalid(f"recompute takes stage numbers from 1 to {stage_count}.")
        return {number - 1 for number in self.recompute}

    def objectives(self, graph: Graph) -> list[Objective]:
        outputs = [port.name for port in graph.outputs]
        losses = _by_output(self.loss, outputs, "loss")
        weights = _by_output(self.loss_weights, outputs, "loss weight")
        metrics = self.metrics
        if not isinstance(metrics, Mapping | None):
            metrics = dict.fromkeys(outputs, [metrics] if isinstance(metrics, str) else metrics)
        chosen = _by_output(metrics, outputs, "metric")
        found = []
        for port in graph.outputs:
            if losses and port.name not in losses:
                continue
            given = losses.get(port.name) or _suited_loss(graph, port.tensor)
            loss = names.canonical(given, names.LOSSES, "loss")
            usual = ["accuracy"] if "crossentropy" in loss and self.metrics is None else []
            own = [
                names.canonical(m, names.METRICS, "metric") for m in chosen.get(port.name, usual)
            ]
            if graph.producers[port.tensor].is_input:
                raise _invalid(f"The output '{port.name}' is an input. Give a loss for the others.")
            weight = float(weights.get(port.name, 1))
            found.append(Objective(port.name, port.tensor, loss, weight, tuple(own)))
        return found


def last_activation(graph: Graph, tensor: str) -> str:
    node = graph.producers[tensor]
    return str(node.attrs.get("activation", node.op.lower()))


def _suited_loss(graph: Graph, tensor: str) -> str:
    suited = {"softmax": names.SPARSE_LOSS, "sigmoid": names.BINARY_LOSS}
    return suited.get(last_activation(graph, tensor), "mean_squared_error")


def _by_output(given: Any, outputs: list[str], kind: str) -> dict[str, Any]:
    if not given:
        return {}
    if isinstance(given, Mapping):
        if strangers := [name for name in given if name not in outputs]:
            raise _invalid(
                f"A {kind} is given for {name_some(strangers)}, but the model's outputs are "
                f"{name_some(outputs, 20)}."
            )
        return dict(given)
    values = [given] if isinstance(given, str) else list(given)
    if len(values) not in (1, len(outputs)):
        raise _invalid(f"Give one {kind}, or one for each of the outputs {name_some(outputs, 20)}.")
    return dict(zip(outputs, values * len(outputs), strict=False))


def _invalid(detail: str) -> StagecutError:
    return StagecutError("invalid_parameter", detail)
