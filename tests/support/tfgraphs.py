"""Helpers for tests that write a TensorFlow graph."""

import re

import numpy as np
import tensorflow as tf

from partitioner.plan.wiring import wire
from tests.support.models import node_per_stage

v1 = tf.compat.v1


def write_graph(tmp_path, build):
    with tf.Graph().as_default() as graph:
        build()
    tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    return tmp_path / "graph.pb"


def write_v1_saved_model(tmp_path, build, **options):
    """`build` returns the signature's inputs and outputs."""
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, outputs = build()
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), inputs, outputs, **options)
    return tmp_path / "saved"


def write_saved_model(tmp_path, function, *specs, **held):
    module = tf.Module()
    for name, value in held.items():
        setattr(module, name, value)
    signature = tf.function(function).get_concrete_function(*specs)
    tf.saved_model.save(module, str(tmp_path / "saved"), signature)
    # The traced functions hold their names in this process, so the file's get others.
    path = tmp_path / "saved/saved_model.pb"
    path.write_bytes(re.sub(rb"__inference_|while_", lambda m: m[0].upper(), path.read_bytes()))
    return tmp_path / "saved"


def as_feeds(opened, arrays):
    return {port.tensor: np.asarray(arrays[port.name]) for port in opened.graph.inputs}


def run_pieces(opened, arrays):
    """The outputs by name, with every node cut into a stage of its own, in this process."""
    values = as_feeds(opened, arrays)
    for stage in wire(opened.graph, node_per_stage(opened.graph)):
        results = opened.cut(stage)(*(tf.constant(values[key]) for key in stage.inputs))
        values.update(zip(stage.outputs, map(np.asarray, results), strict=True))
    return {port.name: values[port.tensor] for port in opened.graph.outputs}


def run_original(opened, arrays):
    results = opened.run_original(as_feeds(opened, arrays))
    return {port.name: results[port.tensor] for port in opened.graph.outputs}
