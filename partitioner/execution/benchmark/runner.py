"""A contender's processes, which stay loaded between its turns.

Each contender has a driver of its own. The parent tells one driver at a time what to do, so it can
add and drop contenders as it learns about them, and no two ever work at once.
"""

import json
import os
import tempfile
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from partitioner.execution.benchmark.tally import StageRun
from partitioner.execution.executors import executor_for
from partitioner.execution.executors.base import Executor, Process
from partitioner.execution.headroom import headroom
from partitioner.execution.processes.children import Children
from partitioner.execution.processes.task import Task
from partitioner.plan.plan import Plan
from partitioner.progress import Progress

_Client = TypeVar("_Client")
_Reply = TypeVar("_Reply")
_Arguments = ParamSpec("_Arguments")
# Gives the stages' processes, and what makes the object that the driver feeds them with.
Layout = Callable[[Executor], tuple[Sequence[Process], Callable[[Progress], _Client]]]
_REPLY, _END = "reply", "null\n"


def obey(progress: Progress, make_client: Callable[[Progress], object], orders: Path) -> None:
    """The driver. Each line of `orders` names a method of the client, and its arguments."""
    client = make_client(progress)
    progress.emit(_REPLY, {"value": None})
    with orders.open() as lines:
        for method, arguments, named in map(json.loads, iter(lines.readline, _END)):
            progress.emit(_REPLY, {"value": getattr(client, method)(*arguments, **named)})


class _Listener(Progress):
    """Keeps the driver's replies, and passes on all else."""

    def __init__(self, outer: Progress) -> None:
        super().__init__()
        self._outer, self.replies = outer, deque[Any]()

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        if kind == _REPLY:
            self.replies.append(data["value"])
        else:
            self._outer.emit(kind, data)

    def update(self, fraction: float, message: str) -> None:
        self._outer.update(fraction, message)

    def check(self) -> None:
        self._outer.check()


class Runner(ExitStack[bool | None], Generic[_Client]):
    """It loads in the background. Closing it ends its processes."""

    def __init__(self, progress: Progress, plan: Plan, label: str, layout: Layout[_Client]) -> None:
        super().__init__()
        self._listener, self._is_ready = _Listener(progress), False
        # A stage on a joined machine has its relay on this one.
        on_cluster = [stage.machine for stage in plan.stages if stage.machine.resource]
        with ExitStack() as undo:
            # A named pipe also reaches a driver that a cluster's node has started here.
            pipe = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="stagecut-")), "pipe")
            os.mkfifo(pipe)
            self._orders = undo.enter_context(pipe.open("r+b", buffering=0))
            self._children = undo.enter_context(Children(self._listener))
            with executor_for(on_cluster, self._listener) as executor:
                stages, make_client = layout(executor)
                driver = Process(f"The driver of {label}", Task(obey, make_client, pipe))
                self._results = executor.start(self._children, [*stages, driver])
            self.push(undo.pop_all())

    def wait_until_ready(self) -> None:
        if not self._is_ready:
            self._reply()
            self._is_ready = True

    def ask(
        self,
        method: Callable[Concatenate[_Client, _Arguments], _Reply],
        *arguments: _Arguments.args,
        **named: _Arguments.kwargs,
    ) -> _Reply:
        self.wait_until_ready()
        self._orders.write(f"{json.dumps([method.__name__, arguments, named])}\n".encode())
        reply: _Reply = self._reply()
        return reply

    def _reply(self) -> Any:
        self._children.wait(until=lambda: bool(self._listener.replies))
        return self._listener.replies.popleft()

    def finish(self) -> list[StageRun]:
        """What the stages say of themselves, once the client has stopped them."""
        with self:
            self._orders.write(_END.encode())
            self._children.wait()
            return self._results()[:-1]


class Track(ExitStack[bool | None]):
    """The cores, held for one contest, and the runners that are on them.

    `free` is the memory that there was before any of them.
    """

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self.progress, self._runners = progress, dict[Hashable, Runner[Any]]()

    def __enter__(self) -> Self:
        self.enter_context(self.progress.exclusive_cores())
        self.callback(self.clear)
        self.free = headroom()
        return self

    def runner(self, key: Hashable, start: Callable[[], Runner[_Client]]) -> Runner[_Client]:
        """The one that is there already, if any."""
        if key not in self._runners:
            self._runners[key] = start()
        return self._runners[key]

    def stop(self, key: Hashable) -> None:
        if runner := self._runners.pop(key, None):
            runner.close()

    def clear(self) -> None:
        for key in list(self._runners):
            self.stop(key)
