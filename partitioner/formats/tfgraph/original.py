"""The file's own graph, before freezing, inlining or any rewriting."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.formats.base import Arrays
from partitioner.formats.tfgraph import protos
from partitioner.formats.tfgraph.session import cpu_config, open_session


@dataclass(frozen=True)
class Checkpoint:
    """A SavedModel's variables, and the `SaverDef` that names the op which restores them."""

    saver: Any
    prefix: Path

    def restore(self, session: Any) -> None:
        session.run(self.saver.restore_op_name, {self.saver.filename_tensor_name: str(self.prefix)})


@dataclass(frozen=True)
class Original:
    """`graph_def` holds only vetted nodes: those that the outputs and the checkpoint need.

    `inputs` and `outputs` give the file's own name for each of our tensor ids.
    """

    description: str
    graph_def: Any
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    checkpoint: Checkpoint | None = None

    def run(self, feeds: Arrays) -> Arrays:
        graph_def, config = self.graph_def, cpu_config()
        if any(node.op in ("Pad", "PadV2") for node in protos.all_nodes(graph_def)):
            # Fusing a Pad can crash TensorFlow: see the engine's `avoid_fusion_crash`.
            rewrites = config.graph_options.rewrite_options
            rewrites.remapping = rewrites.OFF
            graph_def = _with_call_config(graph_def, config)
        fetches = {key: protos.output_name(name) for key, name in self.outputs.items()}
        fed = {protos.output_name(name): feeds[key] for key, name in self.inputs.items()}
        with open_session(graph_def, config) as session:
            if self.checkpoint:
                self.checkpoint.restore(session)
            return {key: np.asarray(value) for key, value in session.run(fetches, fed).items()}


def _with_call_config(origin: Any, config: Any) -> Any:
    """A call optimises its function with the settings stored in it, and not the session's."""
    graph_def = copy.deepcopy(origin)
    for node in protos.all_nodes(graph_def):
        if "config_proto" in node.attr:
            node.attr["config_proto"].s = config.SerializeToString()
    return graph_def
