"""Which ops may run: those that compute on tensors and touch nothing else."""

import re
from collections.abc import Collection
from typing import Any

from tensorflow.python.framework import op_def_registry

from partitioner.formats.tfgraph.protos import called_functions, functions_of
from partitioner.graph.graph import Blocker

# TensorFlow marks most ops that reach outside as stateful, but not these.
_REACH_OUTSIDE = re.compile(
    r"File|PyFunc|ImmutableConst|Debug|Dataset|Reader|Save|Restore|Checkpoint|Summary|Rpc|Xla|TPU"
    r"|Collective|Nccl|Remote|Abort|Session|Load|Kmeans|KernelLabel|^_"
)
_HARMLESS_STATEFUL = re.compile(
    r"(Assert|CheckNumerics(V2)?|If|While|Case|StatefulPartitionedCall|Random\w+|TruncatedNormal"
    r"|ParameterizedTruncatedNormal|Multinomial|SampleDistortedBoundingBox(V2)?"
    r"|StatelessRandomGetAlg|TensorArray\w*|Stack(Push|Pop|Close)?V2|Print)$"
)
_TABLES = re.compile(r"HashTable|LookupTable|InitializeTable")
READS_VARIABLES = ("VarHandleOp", "ReadVariableOp", "ResourceGather", "ResourceGatherNd")
OLD_VARIABLES = ("Variable", "VariableV2")


def op_is_stateful(op: str) -> bool:
    definition = op_def_registry.get(op)
    return definition is not None and bool(definition.is_stateful)


def find_blockers(graph_def: Any, remedy: str, also_allowed: Collection[str] = ()) -> list[Blocker]:
    """`remedy` says how to do without an op, which depends on the kind of file."""
    functions = functions_of(graph_def)
    found: dict[tuple[str, str], list[str]] = {}
    for node in graph_def.node:
        inner = [n for function in called_functions([node], functions) for n in function.node_def]
        for op in dict.fromkeys(member.op for member in (node, *inner)):
            # An op's name wins over a function's, so a function cannot hide one.
            is_function = op in functions and op_def_registry.get(op) is None
            if not is_function and op not in also_allowed and (problem := _problem(op, remedy)):
                found.setdefault(problem, []).append(node.name)
    return [Blocker(*problem, tuple(nodes)) for problem, nodes in found.items()]


def _problem(op: str, remedy: str) -> tuple[str, str] | None:
    if op_def_registry.get(op) is None:
        return "custom_code", f"The op '{op}' is not part of TensorFlow. {remedy}"
    if op in (*READS_VARIABLES, *OLD_VARIABLES):
        return "weights_needed", (
            "The graph reads variables whose values are not in the file. Freeze the graph, or "
            "give the whole SavedModel."
        )
    if _TABLES.search(op):
        return "forbidden_op", (
            "The model uses a lookup table, which is filled by an initializer that Stagecut does "
            f"not run. {remedy}"
        )
    if _REACH_OUTSIDE.search(op) or (op_is_stateful(op) and not _HARMLESS_STATEFUL.match(op)):
        return "forbidden_op", (
            f"The op '{op}' uses files, Python code or state outside the graph, so Stagecut does "
            f"not run it. {remedy}"
        )
    return None
