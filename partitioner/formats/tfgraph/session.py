"""Running a GraphDef on the CPU, and the cause in what TensorFlow says when that fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf


class OpFailedError(ValueError):
    """An op has no kernel here, or has refused its inputs."""


def cpu_config() -> Any:
    return tf.compat.v1.ConfigProto(device_count={"GPU": 0})


@contextmanager
def open_session(graph_def: Any, config: Any) -> Iterator[Any]:
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        try:
            yield session
        except tf.errors.ResourceExhaustedError:
            raise
        except tf.errors.OpError as error:
            raise OpFailedError(_run_cause(error)) from error


def _run_cause(error: Any) -> str:
    """The cause stands between a stack trace and the node's tag."""
    found = re.search(r"^Node: ('.*')\n((?s:.*?))\s*\[\[", error.message, re.MULTILINE)
    return f"{found[2].rstrip('.')} (at {found[1]})." if found else str(error.message)


def import_cause(error: Exception) -> str:
    """Without the dump of the node's attributes that comes ahead of the shapes it got."""
    return re.sub(r"'\{\{node (\S+)\}\} = .*' with", r"'\1' with", str(error))
