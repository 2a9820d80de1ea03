"""The options of a federated run, and what is refused before it starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from partitioner import targets
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import wire
from partitioner.training.checks import check_training
from partitioner.training.data.file import other_options, with_options
from partitioner.training.fit import Fit
from partitioner.wording import name_some

PARTITIONS = ("iid", "dirichlet", "column")
SERVER_OPTIMIZERS = ("sgd", "adam", "yogi")
PRESETS: dict[str, dict[str, Any]] = {
    "cifar100": {
        "data": "cifar100",
        "clients": 500,
        "clients_per_round": 10,
        "partition": "dirichlet",
        "alpha": 0.1,
        "batch_size": 20,
        "learning_rate": 0.1,
        **dict.fromkeys(("crop", "flip", "standardise"), True),
    }
}
_RANGES = {
    **dict.fromkeys(("clients", "rounds", "clients_per_round"), (1, 100_000)),
    **dict.fromkeys(("drop_out", "server_momentum"), (0, 0.999)),
    "alpha": (0.001, 1e6),
    "server_learning_rate": (0, 1e6),
    "workers": (1, 32),
}


@dataclass(frozen=True, kw_only=True)
class Federation:
    """`alpha` is the Dirichlet concentration: the smaller, the more skewed. `drop_out` is the
    chance that a sampled client never answers. `workers` is how many clients train at once."""

    clients: int = 10
    rounds: int = 10
    clients_per_round: int | None = None
    partition: str = "iid"
    alpha: float = 0.5
    client_column: str | None = None
    drop_out: float = 0.0
    server_optimizer: str = "sgd"
    server_learning_rate: float | None = None
    server_momentum: float = 0.0
    average_statistics: bool = False
    workers: int | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (math.isfinite(value) and low <= value <= high):
                raise _invalid(f"{name} must be from {low} to {high:g}, not {value}.")
        for name, known in (("partition", PARTITIONS), ("server_optimizer", SERVER_OPTIMIZERS)):
            if getattr(self, name) not in known:
                raise _invalid(f"{name} must be one of {name_some(known)}.")
        if self.client_column:
            object.__setattr__(self, "partition", "column")
        elif self.partition == "column":
            raise _invalid("Name the column or array that holds the clients, with client_column.")
        else:
            self.sample_size(self.clients)
        if self.server_momentum and self.server_optimizer != "sgd":
            raise _invalid("Only the server optimizer sgd takes a momentum.")

    def sample_size(self, clients: int) -> int:
        if (self.clients_per_round or 0) > clients:
            raise _invalid(f"clients_per_round is more than the {clients} clients. Lower it.")
        return self.clients_per_round or clients


def read_options(options: Mapping[str, Any]) -> tuple[Any, Federation, Fit]:
    """The data, and the two sets of options, with a preset's values beneath those given."""
    given = {key: value for key, value in options.items() if value is not None}
    preset = given.pop("preset", None)
    if preset and preset not in PRESETS:
        raise _invalid(f"There is no preset '{preset}'. Choose {name_some([*PRESETS])}.")
    given = {"optimizer": "sgd", "micro_batches": 1, **PRESETS.get(preset, {}), **given}
    if "data" not in given:
        raise _invalid("Give the data to train on, or a preset.")
    if "replicas" in given:
        raise _invalid("A client has no replicas. Use workers to train clients side by side.")
    data, given = with_options(given.pop("data"), given), other_options(given)
    own = {field.name: given.pop(field.name) for field in fields(Federation) if field.name in given}
    return data, Federation(**own), Fit(**given)


def check_federation(graph: Graph, plan: Plan, fit: Fit) -> None:
    check_training(graph, plan, fit)
    for stage in wire(graph, plan):
        if stage.index and (raw := [t for t in stage.inputs if graph.producers[t].is_input]):
            raise StagecutError(
                "invalid_plan",
                f"Stage {stage.index + 1} is the server's, and reads the clients' raw input "
                f"{name_some(raw)}. Move the nodes that read it into the first stage.",
                {"stage": stage.index},
            )
        if targets.get(stage.target).precision == "float16":
            raise StagecutError(
                "unsupported_on_target",
                "Clients take too few steps to find a float16 loss scale. Choose 'tf-bf16'.",
                {"stage": stage.index},
            )


def _invalid(detail: str) -> StagecutError:
    return StagecutError("invalid_parameter", detail)
