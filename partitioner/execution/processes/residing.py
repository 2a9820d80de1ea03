"""The life of a child that stays: it makes one object, and then answers calls on it.

Each call has a number and a thread. Each answer is two frames: JSON, and then bytes.
"""

import contextlib
import pickle
import socket
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from partitioner.execution.processes import failures
from partitioner.execution.processes.task import Task
from partitioner.progress import Progress
from partitioner.runtime.framing import Descriptor, read_frame, send_frame, send_json

OPENING = 0


class Caller:
    """The parent, as one call sees it. `on_cancel` must not wait."""

    def __init__(self, number: int, link: socket.socket, lock: threading.Lock) -> None:
        self._number, self._link, self._lock = number, link, lock
        self.is_cancelled = False
        self.on_cancel: Callable[[], None] = lambda: None

    def send(self, kind: str, data: Any = None, payload: bytes = b"") -> None:
        with self._lock:
            send_json(self._link, [self._number, kind, data])
            send_frame(self._link, payload)


def reside(progress: Progress, descriptor: Descriptor, opening: Task[Any]) -> None:
    link, lock = socket.socket(fileno=descriptor.number), threading.Lock()
    callers: dict[int, Caller] = {}

    def answer(number: int, work: Callable[[], Any]) -> None:
        try:
            result = work()
            is_bytes = isinstance(result, bytes)
            callers[number].send("result", *((None, result) if is_bytes else (result,)))
        except Exception as error:
            callers[number].send(*failures.as_event(error))
        finally:
            del callers[number]

    try:
        held = opening.run(progress)
    except Exception as error:
        Caller(OPENING, link, lock).send(*failures.as_event(error))
        return
    Caller(OPENING, link, lock).send("result")
    with contextlib.suppress(EOFError):
        while True:
            number, function, arguments = pickle.loads(read_frame(link))
            if function:
                callers[number] = Caller(number, link, lock)
                work = partial(function, held, callers[number], *arguments)
                threading.Thread(target=answer, args=(number, work), daemon=True).start()
            elif caller := callers.get(number):
                caller.is_cancelled = True
                caller.on_cancel()
