"""How to train: the options that pipelined and federated training share."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, StrictBool, WithJsonSchema, model_validator

from partitioner.data import keras_names
from partitioner.data.preparation import Preparation
from partitioner.execution.schedule import SCHEDULES
from partitioner.spec import ANY_ITERABLE, ONE_OR_MORE, Flag, JobLimit, Number, invalid, option
from partitioner.wording import name_some


def _known_schedule(name: str) -> str:
    if name.lower() not in SCHEDULES:
        raise invalid(f"There is no schedule '{name}'. Choose {name_some([*SCHEDULES])}.")
    return name.lower()


Optimizer = Annotated[
    str,
    AfterValidator(lambda name: keras_names.canonical(name, keras_names.OPTIMIZERS, "optimizer")),
]
Schedule = Annotated[
    str,
    AfterValidator(_known_schedule),
    Flag(metavar="|".join(SCHEDULES)),
    WithJsonSchema({"type": "string", "enum": [*SCHEDULES]}),
]


class Fit(Preparation):
    range_code = "invalid_parameter"

    optimizer: Annotated[Optimizer, option("Optimizer")] = "adam"
    learning_rate: Annotated[
        Number | None, option("Learning rate", "Else Keras' default.", ge=0)
    ] = None
    momentum: Annotated[Number | None, option("Momentum", ge=0, le=1)] = None
    weight_decay: Annotated[Number | None, option("Weight decay", ge=0)] = None
    global_clipnorm: Annotated[
        Number | None, option("Global clip norm", "One norm over all stages.", ge=0)
    ] = None
    freeze: Annotated[
        Sequence[str],
        ONE_OR_MORE,
        option("Nodes to freeze", "A node or nested model that does not train."),
        Flag(metavar="NODE"),
    ] = ()
    new_head: Annotated[
        str | None,
        option("New head after", "Replace all that follows this node by a head for the data."),
        Flag(metavar="NODE"),
    ] = None
    train_base: Annotated[
        bool, option("Also train the layers before it", "With a new head, do not freeze the rest.")
    ] = False
    batch_size: Annotated[int, option("Samples in a batch", ge=1), JobLimit(65536)] = 32
    epochs: Annotated[int, option("Epochs", ge=1), JobLimit(100_000)] = 1
    shuffle: Annotated[bool, option("Shuffle the data")] = True
    seed: Annotated[int, option("Seed", ge=0, lt=2**31)] = 0
    micro_batches: Annotated[
        int | None, option("Micro-batches", "By default, Stagecut chooses.", ge=1)
    ] = None
    schedule: Annotated[Schedule, option("Schedule")] = "1f1b"
    replicas: Annotated[int, option("Replicas", "Copies of the pipeline.", ge=1)] = 1
    recompute: Annotated[
        StrictBool | Sequence[int],
        ANY_ITERABLE,
        option(
            "Recompute activations",
            "Recompute activations, in the stages of these numbers, from 1.",
        ),
        Flag("--recompute-stage", "N", switch="--recompute"),
    ] = False
    checkpoint_seconds: Annotated[Number, option("Seconds between checkpoints", ge=0)] = 60.0

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.momentum and self.optimizer not in ("sgd", "rmsprop"):
            raise invalid(f"Only sgd and rmsprop take a momentum, and {self.optimizer} does not.")
        if self.train_base and not self.new_head:
            raise invalid(
                "`train_base` goes with `new_head`. Without one, all layers train anyway."
            )
        return self

    def clip_factor(self, norm: float) -> float:
        limit = self.global_clipnorm
        return limit / norm if limit and norm > limit else 1

    def recomputing(self, stage_count: int) -> set[int]:
        if isinstance(self.recompute, bool):
            return set(range(stage_count)) if self.recompute else set()
        if not set(self.recompute) <= set(range(1, stage_count + 1)):
            raise invalid(f"`recompute` takes stage numbers from 1 to {stage_count}.")
        return {number - 1 for number in self.recompute}
