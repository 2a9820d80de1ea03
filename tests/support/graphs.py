"""Graphs written by hand, for tests that need no framework."""

from dataclasses import replace

from partitioner.graph.graph import INPUT_OP, Graph, Marker, Node, Port, Tensor, Weight
from partitioner.graph.order import arrange

WEIGHTED = ("MatMul", "Conv", "Conv2D", "Dense")


def graph_of(reads, *, outputs=None, flops=None, sizes=None, markers=()):
    """`reads` maps each node, in order, to the nodes that it reads. An input reads none."""
    nodes = []
    for name, parents in reads.items():
        size = (sizes or {}).get(name, 4)
        output = Tensor(name, (None, size), "float32", (1, size))
        op = "Op" if parents else INPUT_OP
        nodes.append(Node(name, op, tuple(parents), (output,), flops=(flops or {}).get(name, 0)))
    return Graph(
        "test",
        "keras",
        tuple(nodes),
        tuple(Port(name, name) for name, parents in reads.items() if not parents),
        tuple(Port(name, name) for name in outputs or [nodes[-1].id]),
        tuple(Marker(f"{source}|{sink}", source, sink) for source, sink in markers),
    )


# x → a → b → c → d, with a skip from a to d, which also reads the second input y.
SKIP = {"x": "", "a": "x", "b": "a", "c": "b", "y": "", "d": "acy"}


def named_graph(text, format="onnx", width=8):
    """Each line is `id op reads...`, and a node without reads takes the line before it."""
    nodes = []
    for line in filter(None, map(str.strip, text.splitlines())):
        name, op, *reads = line.split()
        reads = () if op == INPUT_OP else tuple(reads or [nodes[-1].id])
        output = Tensor(name, (None, width), "float32", (1, width))
        weights = (Weight(name, 2048, 8192),) if op in WEIGHTED and len(reads) == 1 else ()
        nodes.append(Node(name, op, reads, (output,), weights, 100 * len(weights)))
    inputs = tuple(Port(node.id, node.id) for node in nodes if node.is_input)
    outputs = (Port(nodes[-1].id, nodes[-1].id),)
    return Graph("test", format, arrange(nodes, outputs), inputs, outputs)


def without_names(graph):
    """As a converter leaves it that only numbers its operators."""
    nodes = [
        node if node.is_input else replace(node, id=f"{node.op}_{number}")
        for number, node in enumerate(graph.nodes)
    ]
    return replace(graph, nodes=tuple(nodes))
