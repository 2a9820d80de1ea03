"""A checkpoint only serves the run that made it, and this digest tells which that is.

Stored checkpoints hold these digests, so what goes into them must never change. An option that
came after the first release counts only where it is not at its default.
"""

import hashlib
import json
from collections.abc import Collection, Sequence

from partitioner.graph.processing import Processing
from partitioner.plan.plan import Plan
from partitioner.spec import Spec
from partitioner.training.federated.federation import Federation
from partitioner.training.fit import Fit

_FIRST_OF_FIT = (
    *("loss", "loss_weights", "metrics", "from_logits", "optimizer", "momentum", "weight_decay"),
    *("freeze", "batch_size", "shuffle", "seed", "validation_split", "raw_pixels", "crop", "flip"),
    *("standardise", "micro_batches", "replicas"),
)
_FIRST_OF_FEDERATION = (
    *("clients", "rounds", "clients_per_round", "partition", "alpha", "client_column", "drop_out"),
    *("server_optimizer", "server_learning_rate", "server_momentum", "average_statistics"),
    "workers",
)
_MAY_CHANGE = (
    *("epochs", "learning_rate", "global_clipnorm", "schedule", "recompute", "checkpoint_seconds"),
)


def of_training(
    fit: Fit,
    data: object,
    micro_batches: int,
    plan: Plan,
    contents: Sequence[str],
    weights: str,
    processing: Processing | None = None,
) -> str:
    """`contents` are the digests of the data's arrays, and `weights` that of the model's."""
    options = _counted(fit, _FIRST_OF_FIT, _MAY_CHANGE)
    # Other reading options show in the contents.
    options["label_column"] = getattr(data, "label_column", None)
    options["ignore_columns"] = getattr(data, "ignore_columns", ())
    if (
        processing
        and (fed := [processing.get(key) for key in ("pictures", "classes")]) != [None] * 2
    ):
        options["processing"] = fed
    identity = [options, micro_batches, plan.to_dict(), contents, weights]
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=float).encode()).hexdigest()


def of_federation(training: str, epochs: int, federation: Federation) -> str:
    options = _counted(federation, _FIRST_OF_FEDERATION) | {"rounds": 1, "workers": None}
    settings = ", ".join(f"{name}={value!r}" for name, value in options.items())
    return hashlib.sha256(f"{training} {epochs} Federation({settings})".encode()).hexdigest()


def _counted(spec: Spec, first: Sequence[str], free: Collection[str] = ()) -> dict[str, object]:
    fields = type(spec).model_fields
    later = [name for name, value in spec if name not in free and value != fields[name].default]
    return {name: spec.as_given(name) for name in (*first, *later)}
