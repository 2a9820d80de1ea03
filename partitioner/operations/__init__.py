"""One module for each thing that a user can ask: its Spec, its Result and `run`."""

from partitioner.operations import (
    autosplit,
    benchmark,
    federate,
    offload,
    profile,
    slice,
    split,
    train,
)
from partitioner.operations.base import Operation

# By the kind of job. Each also gets a command.
JOBS: dict[str, Operation] = {
    "partition": split,
    "benchmark": benchmark,
    "train": train,
    "federate": federate,
    "profile": profile,
    "autosplit": autosplit,
    "offload": offload,
    "slice": slice,
}
