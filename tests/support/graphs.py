"""Graphs written by hand, for tests that need no framework."""

from partitioner.graph.graph import INPUT_OP, Graph, Marker, Node, Port, Tensor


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
