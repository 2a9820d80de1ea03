"""The options of a federated run, and what is refused before it starts."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import wire
from partitioner.spec import Number, Spec, invalid, option
from partitioner.training.checks import check_training
from partitioner.training.fit import Fit
from partitioner.wording import name_some


class Federation(Spec):
    clients: Annotated[int, option("Clients", ge=1, le=100_000)] = 10
    rounds: Annotated[int, option("Rounds", ge=1, le=100_000)] = 10
    clients_per_round: Annotated[
        int | None,
        option("Clients in a round", "Clients in a round. By default all.", ge=1, le=100_000),
    ] = None
    partition: Annotated[Literal["iid", "dirichlet", "column"], option("Divide the data")] = "iid"
    alpha: Annotated[Number, option("Alpha", "The smaller, the more skewed.", ge=0.001, le=1e6)] = (
        0.5
    )
    client_column: Annotated[
        str | None, option("Client column", "The column or array that names clients.")
    ] = None
    drop_out: Annotated[Number, option("Chance of dropping out", ge=0, le=0.999)] = 0.0
    server_optimizer: Annotated[Literal["sgd", "adam", "yogi"], option("Server optimizer")] = "sgd"
    server_learning_rate: Annotated[
        Number | None,
        option("Server learning rate", "By default 1 for sgd, and 0.01 for others.", ge=0, le=1e6),
    ] = None
    server_momentum: Annotated[Number, option("Server momentum", ge=0, le=0.999)] = 0.0
    average_statistics: Annotated[bool, option("Average batch statistics")] = False
    workers: Annotated[
        int | None,
        option("Workers", "Clients that train at once. By default one for each core.", ge=1, le=32),
    ] = None

    @model_validator(mode="after")
    def _check_federation(self) -> Self:
        if self.client_column:
            object.__setattr__(self, "partition", "column")
        elif self.partition == "column":
            raise invalid("Name the column or array that holds the clients, in `client_column`.")
        else:
            self.sample_size(self.clients)
        if self.server_momentum and self.server_optimizer != "sgd":
            raise invalid("Only the server optimizer sgd takes a momentum.")
        return self

    def sample_size(self, clients: int) -> int:
        if (self.clients_per_round or 0) > clients:
            raise invalid(f"`clients_per_round` is more than the {clients} clients. Lower it.")
        return self.clients_per_round or clients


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
        if runtimes.get(stage.runtime).precision == "float16":
            raise StagecutError(
                "unsupported_on_target",
                "Clients take too few steps to find a float16 loss scale. Choose 'tf-bf16'.",
                {"stage": stage.index},
            )
