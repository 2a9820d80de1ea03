"""Names the nodes that `torch.onnx.export` or mobius wrote after their modules.

A module without children gives its name to the node that ends it: `layer2.1.conv1`. Any other node
gets its module's name and its operator's: `layer2.1.add`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from partitioner.graph.naming import NamePool

_SCOPES = "pkg.torch.onnx.name_scopes"
_NAMESPACE = "namespace"
MOBIUS_SCOPES = "pkg.onnxscript.name_scopes"
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"
# By producer, the names that it makes up.
_GENERATED = {"pytorch": re.compile("^node_"), "mobius": re.compile(r"^node_|_node_\d+$")}
# A batch normalisation that is folded into one of these leaves its own scope on the node.
_FOLDING = ("Conv", "ConvTranspose")


def name_after_modules(model: Any) -> dict[str, str]:
    """Renames them in place, and gives their names in the file by their new ones."""
    if not (generated := _GENERATED.get(model.producer_name)):
        return {}
    graph = model.graph
    nodes = [node for node in graph.node if generated.search(node.name)]
    if model.producer_name == "mobius":
        modules = [mobius_module(_text(node, MOBIUS_SCOPES)) for node in nodes]
    else:
        modules = _modules(nodes, {tensor.name for tensor in graph.initializer})
    if not any(modules):
        return {}
    parents = {module[: dot.start()] for module in {*modules} for dot in re.finditer(r"\.", module)}
    read_within = {
        (key, module) for node, module in zip(nodes, modules, strict=True) for key in node.input
    }
    pool = NamePool("#")
    for named in (*graph.input, *graph.node):
        pool.take(named.name)
    exported_as = {}
    for node, module in zip(nodes, modules, strict=True):
        ends_it = not any((key, module) in read_within for key in node.output)
        if module and module not in parents and ends_it:
            name = pool.take(module)
        else:
            name = pool.take(f"{module}.{node.op_type.lower()}".removeprefix("."))
        exported_as[name], node.name = node.name, name
    return exported_as


def noted_module(node: Any) -> str:
    """From `: Net/layer2: Sequential/layer2.1: Block/add: aten.add`, which is `layer2.1`.

    It outlives tools that rewrite the file under their own name, such as quantisers.
    """
    *modules, _ = _text(node, _NAMESPACE).split("/")
    return modules[-1].partition(": ")[0].replace(_NO_MODULE, "") if modules else ""


def _modules(nodes: Sequence[Any], stored: set[str]) -> list[str]:
    """A node that says nothing goes with the parent of the module that it reads from."""
    modules: list[str] = []
    written_by: dict[str, str] = {}
    for node in nodes:
        scope, owner = _scope(node), _owner_of_weight(node, stored)
        is_folded = node.op_type in _FOLDING and _is_of_batch_norm(node)
        module = owner if owner and (scope is None or is_folded) else scope
        modules.append(_neighbour(node, written_by) if module is None else module)
        around = modules[-1] if module is None else module.rpartition(".")[0]
        written_by.update(dict.fromkeys(node.output, around))
    return modules


def _scopes(node: Any) -> list[str]:
    """From the outside in, and last the operator's own name."""
    return _listed(_text(node, _SCOPES))


def mobius_module(scopes: str) -> str:
    """Each of its scopes has only its own part of the name."""
    return ".".join(filter(None, _listed(scopes)))


def _text(node: Any, key: str) -> str:
    return next((entry.value for entry in node.metadata_props if entry.key == key), "")


def _listed(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text)


def _scope(node: Any) -> str | None:
    scopes = _scopes(node)[:-1]
    return scopes[-1].replace(_NO_MODULE, "") if scopes else None


def _is_of_batch_norm(node: Any) -> bool:
    return any("batch_norm" in name for name in _scopes(node)[-1:])


def _owner_of_weight(node: Any, stored: set[str]) -> str | None:
    weights = (key for key in node.input if key in stored and key.endswith(".weight"))
    return next((key.removesuffix(".weight") for key in weights), None)


def _neighbour(node: Any, written_by: Mapping[str, str]) -> str:
    return next((written_by[key] for key in node.input if key in written_by), "")
