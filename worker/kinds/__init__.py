"""What each kind of job does: a thin call into the library."""

from collections.abc import Callable

from worker.context import Context, Outcome
from worker.kinds import benchmark, importing, partition, read_data, slicing, train, tuning

KINDS: dict[str, Callable[[Context], Outcome]] = {
    "import": importing.run,
    "read_data": read_data.run,
    "partition": partition.run,
    "benchmark": benchmark.run,
    "train": train.train,
    "federate": train.federate,
    "slice": slicing.run,
    "profile": tuning.profile,
    "autosplit": tuning.auto_split,
    "offload": tuning.offload,
}
