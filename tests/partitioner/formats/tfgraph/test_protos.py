import pytest
import tensorflow as tf

from partitioner.formats.tfgraph import protos
from tests.support.models import open_here, refusal

v1 = tf.compat.v1


def parsed(tmp_path, content):
    (tmp_path / "graph").write_bytes(content)
    return protos.parse(v1.GraphDef(), tmp_path / "graph", "graph", "a graph")


@pytest.mark.parametrize("start", ["x", "node", "library"])
def test_no_length_or_name_of_the_first_node_makes_a_binary_graph_text(start, tmp_path):
    for name_length in (*range(len(start), 40), 123, 128):
        for op_length in range(1, 36):
            node = v1.NodeDef(name=start.ljust(name_length, "x"), op="A" * op_length)
            graph_def = v1.GraphDef(node=[node])
            assert parsed(tmp_path, graph_def.SerializeToString()) == graph_def


@pytest.mark.parametrize("start", ["", "\n", "\n# A note\n", "\ufeff", "\nversions {}\n"])
def test_a_text_graph_may_start_like_a_binary_one(start, tmp_path):
    text = start + 'node { name: "x" op: "Placeholder" }'
    assert parsed(tmp_path, text.encode()).node[0].name == "x"


def test_a_graph_that_starts_like_a_comment_is_read(tmp_path):
    first = v1.NodeDef(name="i" * 7, op="Placeholder", attr={"dtype": v1.AttrValue(type=1)})
    relu = v1.NodeDef(name="y", op="Relu", input=[first.name], attr={"T": v1.AttrValue(type=1)})
    content = v1.GraphDef(node=[first, relu]).SerializeToString()
    assert content.startswith(b"\n#")
    (tmp_path / "graph.pb").write_bytes(content)
    assert list(open_here(tmp_path / "graph.pb").graph.by_id) == [first.name, "y"]
    (tmp_path / "graph.pb").write_bytes(content[:-3])
    assert refusal(open_here, tmp_path / "graph.pb").code == "corrupt_file"
