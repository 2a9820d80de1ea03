"""Keeps a child away from the machine's GPUs."""

import os

_is_child = False


def mark_as_child() -> None:
    global _is_child
    _is_child = True


def hide_gpus() -> None:
    """Call this before the first op, which is when CUDA reads the setting.

    TensorFlow's own switch is not enough, since its converters ask CUDA directly. Outside a child
    nothing is done, as the children that run GPU stages inherit that environment.
    """
    if _is_child:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
