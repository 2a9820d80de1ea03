"""The work that a child is given."""

from collections.abc import Callable
from typing import Concatenate, Generic, ParamSpec, Self, TypeVar

from partitioner.progress import Progress

TENSORFLOW = "tensorflow"
# A task that names this gets the settings of the user's Ray cluster, and must open no model.
CLUSTER = "ray"
# TensorFlow with its oneDNN kernels, from a fork server of its own.
ONEDNN = "onednn"
# For one sample. Most runs of a lighter model would not win back that server's start.
_FLOPS_WORTH_ONEDNN = 10e6

_P = ParamSpec("_P")
R = TypeVar("R")


def training_frameworks(flops: int) -> tuple[str, ...]:
    """What a child needs to train a model of so many FLOPs, or to time its training."""
    return (ONEDNN, TENSORFLOW) if flops >= _FLOPS_WORTH_ONEDNN else (TENSORFLOW,)


class Task(Generic[R]):
    """A function and its arguments. The child puts a Progress before them, and answers in JSON."""

    def __init__(
        self, function: Callable[Concatenate[Progress, _P], R], *args: _P.args, **kwargs: _P.kwargs
    ) -> None:
        self._function: Callable[..., R] = function
        self._args, self._kwargs = args, kwargs
        self.frameworks: frozenset[str] = frozenset()

    def using(self, *frameworks: str) -> Self:
        """Name the frameworks or engines that the child needs, so that it may start with them."""
        self.frameworks |= set(frameworks)
        return self

    def run(self, progress: Progress) -> R:
        return self._function(progress, *self._args, **self._kwargs)
