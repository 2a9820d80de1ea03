"""`stagecut inspect`: a model's nodes, or its blocks."""

from collections.abc import Iterator, Sequence
from typing import NotRequired, cast

import click

from partitioner.cli.state_text import state_lines, without_state
from partitioner.cli.tables import table
from partitioner.execution.model import Model
from partitioner.graph.block_figures import BlockFigures, CrossingTensor
from partitioner.graph.examples import show_shape
from partitioner.graph.stored import GraphDict, NodeDict
from partitioner.progress import Progress
from partitioner.runtime.scaling import Scaling
from partitioner.spec import Options
from partitioner.wording import decimal_size, name_some, plural

OPTIONS: list[click.Parameter] = [
    click.Option(["--blocks"], is_flag=True, help="List its blocks, which --cut can name.")
]
_BLOCK_HEADER = ("Block", "Nodes", "Parameters", "FLOPs", "A cut at its end sends")
_NODE_HEADER = ("Node", "Op", "Output", "Parameters", "FLOPs", "Receptive field")


class Inspection(GraphDict):
    blocks: NotRequired[list[BlockFigures]]


def describe(model: Model, values: Options, progress: Progress) -> Inspection:
    found = cast(Inspection, model.graph.to_dict())
    if values["blocks"]:
        found["blocks"] = model.blocks()
    return found


def inspection_lines(graph: Inspection) -> Iterator[str]:
    shown = without_state(graph)
    if blocks := graph.get("blocks"):
        yield from table(_BLOCK_HEADER, _block_rows(blocks))
    else:
        yield from table(_NODE_HEADER, map(_node, shown["nodes"]))
    if blocks == []:
        yield "The model has no blocks, so these are its nodes."
    # A cache's input is a node too, but the tables leave it out.
    held = len(graph["nodes"]) - len(shown["nodes"])
    counts = plural(len(shown["nodes"]), "node")
    if held:
        counts += f" and {plural(held, 'cache input' if graph['generates'] else 'state input')}"
    yield (
        f"{graph['name']}: {counts}, {graph['params']:,} parameters, "
        f"{graph['flops']:,} FLOPs a {'step' if graph['generates'] else 'sample'} (estimated)"
    )
    for side, ports in (("Inputs", shown["inputs"]), ("Outputs", shown["outputs"])):
        described = (f"{p['name']} {show_shape(p['shape'])} {p['dtype']}" for p in ports)
        yield f"{side}: {', '.join(described)}"
    yield from state_lines(graph)
    yield from _feeding(graph)
    yield from (f"Repair: {repair}" for repair in graph["repairs"])
    yield from (f"Note: {note}" for note in graph["notes"])
    yield from (f"Needed: --input-shape {name}=..." for name in graph["shapes_needed"])
    yield from (f"Cannot run: {blocker['detail']}" for blocker in graph["blockers"])


def _feeding(graph: GraphDict) -> Iterator[str]:
    if dims := graph["dims"]:
        sized = (name if size is None else f"{name}={size}" for name, size in dims.items())
        yield f"Dimensions: {', '.join(sized)}"
    samples, processing = graph["samples"], graph["processing"]
    if samples and samples["fit"]:
        yield f"Sizes rest on {plural(samples['count'], 'real sample')}."
    if samples and "tokens" in samples:
        yield f"It is verified on {plural(samples['tokens'], 'token')} of the given text."
    for picture in processing.get("pictures", ()):
        if scaling := Scaling.recorded({"picture": picture}):
            yield f"Pixels of '{graph['inputs'][picture['input']]['name']}' are {scaling}."
    for title, names in (
        ("Columns", processing.get("columns")),
        ("Classes", processing.get("classes")),
    ):
        if names:
            yield f"{title}: {name_some(names, 12)}"
    if tokenizer := processing.get("tokenizer"):
        yield f"It takes text, with a vocabulary of {tokenizer['vocabulary']:,}."


def _node(node: NodeDict) -> Sequence[str]:
    shapes = " ".join(show_shape(t["shape"]) for t in node["outputs"] if t["kind"] == "value")
    seen = ""
    if field := node["receptive_field"]:
        size, stride, padding = (
            "x".join("?" if value is None else str(value) for value in values)
            for values in (field["size"], field["stride"], field["padding"])
        )
        seen = f"{size}, stride {stride}, padding {padding} {field['conflict'] or ''}"
    return node["id"], node["op"], shapes, f"{node['params']:,}", f"{node['flops']:,}", seen


def _block_rows(blocks: Sequence[BlockFigures]) -> Iterator[Sequence[str]]:
    """Of a series, only the first is opened."""
    depths: dict[str | None, int] = {None: 0}
    opened = set()
    for block in blocks:
        if (depth := depths.get(block["parent"])) is None:
            continue
        series = block["parent"], block["series"] or block["name"]
        if series not in opened:
            opened.add(series)
            depths[block["name"]] = depth + 1
        figures = (f"{figure:,}" for figure in (block["nodes"], block["params"], block["flops"]))
        yield "  " * depth + block["name"], *figures, _sent(block["crossing"])


def _sent(crossing: Sequence[CrossingTensor]) -> str:
    if not crossing:
        return ""
    largest, *others = crossing
    sizes = [tensor["bytes"] for tensor in crossing]
    total = "unknown size" if None in sizes else decimal_size(sum(filter(None, sizes)))
    axes = " x ".join("?" if axis is None else str(axis) for axis in largest["shape"] or ())
    more = f", and {len(others)} more" if others else ""
    return f"{total}: {axes or largest['dtype']}{more}"
