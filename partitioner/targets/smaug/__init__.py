"""SMAUG's backends. docs/accelerators.md lists the faults that the export works round."""

from functools import partial
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.graph.traits import KERAS_MODEL
from partitioner.plan.runtimes import Runtime, Speed, register
from partitioner.targets.litert import LITERT
from partitioner.targets.smaug import hardware

if TYPE_CHECKING:
    from partitioner.targets.smaug import writing as _writing
else:
    _writing = Deferred("partitioner.targets.smaug.writing")


def _runtime(backend: str, precision: str, weight_scale: float) -> Runtime:
    return Runtime(
        f"smaug-{backend.lower()}",
        f"SMAUG {backend}",
        "smaug",
        (KERAS_MODEL,),
        _writing.export,
        # Only the call's time is taken from here.
        Speed(1, 1, 0, 0),
        precision,
        "accelerator",
        weight_scale=weight_scale,
        missing_arithmetic=(*LITERT.missing_arithmetic, "quantised weights"),
        emulated=True,
        node_obstacle=partial(hardware.obstacle, backend),
        node_seconds=partial(hardware.seconds, backend),
    )


register(_runtime(hardware.REFERENCE, "float32", 1), _runtime(hardware.SMV, "float16", 0.5))
