"""Functions of modules that only a child process may import, as they load a framework.

    if TYPE_CHECKING:
        from partitioner.training import loop
    else:
        loop = Deferred("partitioner.training.loop")

A type checker then follows `loop.train_stage`, and a test holds the two spellings equal. It also
serves for networkx, which would take 17 MB in every process, though few use it.
"""

import importlib
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _Function:
    module: str
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(self.module), self.name)(*args, **kwargs)


class Deferred:
    """A module that is imported when one of its functions or classes is called."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> _Function:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Function(self._module, name)
