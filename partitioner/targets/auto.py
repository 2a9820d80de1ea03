"""`auto` stands for another runtime, and is replaced before anything is exported."""

from dataclasses import replace

from partitioner.plan.runtimes import AUTO, register
from partitioner.targets.tensorflow import TF

register(replace(TF, name=AUTO, label="Fastest runtime", backend=AUTO))
