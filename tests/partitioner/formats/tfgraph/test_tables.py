import numpy as np
import pytest
import tensorflow as tf

import partitioner
from partitioner import Plan
from partitioner.formats.base import Source
from tests.support.models import assert_close, noise, open_here, refusal
from tests.support.tfgraphs import run_pieces, v1, write_graph, write_saved_model

ROWS, IDS = noise(3, 4), np.int64([2, 0])
SPEC = tf.TensorSpec((None,), tf.int64)


def make_table():
    pairs = tf.lookup.KeyValueTensorInitializer(np.int64([10, 20]), np.int64([1, 2]))
    return tf.lookup.StaticHashTable(pairs, 0)


@pytest.fixture(scope="module")
def saved_table(tmp_path_factory):
    table, rows = make_table(), tf.Variable(ROWS)
    path = write_saved_model(
        tmp_path_factory.mktemp("table"),
        lambda keys: tf.tanh(tf.gather(rows, table.lookup(keys))),
        SPEC,
        table=table,
        rows=rows,
    )
    return partitioner.Model(Source(path, "saved"), open_here(path).graph)


@pytest.mark.parametrize(
    "command",
    [
        lambda model: partitioner.auto_split(model, 2),
        lambda model: partitioner.auto_split(model, 2, pin=["Tanh"]),
        lambda model: partitioner.auto_split(model, 1, measure=True),
        lambda model: partitioner.auto_split(model, 2, "auto"),
        lambda model: Plan.from_cuts(model, ["Tanh"]),
        lambda model: Plan.from_cuts(model, [model.graph.operations[-1].id]),
        lambda model: partitioner.offload(model, "litert"),
        partitioner.profile,
        partitioner.benchmark,
    ],
)
def test_every_way_of_planning_names_the_table(saved_table, command):
    error = refusal(command, saved_table)
    assert error.code == "forbidden_op"
    assert error.detail.startswith("The model uses a lookup table")
    # A SavedModel's inputs are its signature's, so a shape for an inner node would not help.
    assert "`input_shapes" not in error.detail


def test_the_remedy_for_a_saved_model_works(tmp_path):
    table, rows = make_table(), tf.Variable(ROWS)
    path = write_saved_model(
        tmp_path, lambda ids: tf.gather(rows, ids), SPEC, table=table, rows=rows
    )
    assert_close(run_pieces(open_here(path), {"ids": IDS}), ROWS[IDS])


def test_a_frozen_graph_with_a_table_can_be_planned_and_its_remedy_works(tmp_path):
    def build():
        ids = make_table().lookup(v1.placeholder(tf.int64, (None,), "keys"))
        tf.tanh(tf.gather(ROWS, ids), "y")

    path = write_graph(tmp_path, build)
    graph = open_here(path, outputs=("y",), samples={"ids": IDS}).graph
    (blocker,) = graph.blockers
    assert "`input_shapes" in blocker.detail
    model = partitioner.Model(Source(path, "graph"), graph)
    assert len(partitioner.auto_split(model, 2, seconds=0).plan.stages) == 2
    lookup = blocker.nodes[-1]
    opened = open_here(path, input_shapes={lookup: (1,)}, outputs=("y",))
    assert_close(run_pieces(opened, {lookup: IDS}), np.tanh(ROWS[IDS]))
