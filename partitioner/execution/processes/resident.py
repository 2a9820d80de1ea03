"""The parent's hold on a child that stays, and answers calls from any number of threads.

Only its own two threads touch the socket, so Ctrl-C never leaves half a message there. Callers
take no lock either, so a finaliser may cancel a call or close the child at any moment.
"""

import contextlib
import itertools
import os
import pickle
import queue
import selectors
import socket
import threading
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec

from partitioner.errors import StagecutError, summarise
from partitioner.execution.processes import failures
from partitioner.execution.processes.children import Children
from partitioner.execution.processes.residing import OPENING, Caller, reside
from partitioner.execution.processes.task import Task
from partitioner.execution.processes.watchdog import Watchdog
from partitioner.progress import Progress
from partitioner.runtime.framing import Descriptor, read_frame, read_json, send_frame

_P = ParamSpec("_P")
_POLL_SECONDS = 0.1


class Message(NamedTuple):
    kind: str
    data: Any
    payload: bytes = b""


class Call:
    def __init__(self, number: int, label: str, outbox: "queue.SimpleQueue[bytes | None]") -> None:
        self._number, self._label, self._outbox = number, label, outbox
        self._inbox = queue.SimpleQueue[Message]()
        self.last: Message | None = None

    def deliver(self, message: Message) -> None:
        if message.kind in ("result", *failures.KINDS):
            self.last = message
        self._inbox.put(message)

    def receive(self, progress: Progress | None = None) -> Message:
        """The next message. The last is the "result" or a failure, however often one asks."""
        message = None
        while message is None:
            if progress:
                progress.check()
            try:
                message = self._inbox.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                last = self.last
                message = last if self._inbox.empty() else None
        if message.kind in failures.KINDS:
            raise failures.as_error(self._label, message.kind, message.data)
        return message

    def cancel(self) -> None:
        self._outbox.put(pickle.dumps((self._number, None, ())))


class Resident:
    """`opening` makes the object that the calls are on. `closed` is what they get afterwards."""

    def __init__(
        self, label: str, opening: Task[Any], progress: Progress, closed: StagecutError
    ) -> None:
        self._label, self._closed, self._owner = label, closed, os.getpid()
        self._outbox = queue.SimpleQueue[bytes | None]()
        self._numbers, opened = itertools.count(OPENING + 1), Call(OPENING, label, self._outbox)
        self._calls = {OPENING: opened}
        self.failure: StagecutError | None = None
        with contextlib.ExitStack() as stack:
            self._link, theirs = socket.socketpair()
            stack.enter_context(self._link)
            with theirs:
                task = Task(reside, Descriptor(theirs.fileno()), opening).using(*opening.frameworks)
                self._child = stack.enter_context(Children(progress)).start(label, task)
            self.pid = self._child.pid
            self._reader = threading.Thread(
                target=self._attend, args=[stack.pop_all()], daemon=True
            )
            self._reader.start()
        try:
            opened.receive(progress)
        except BaseException:
            self.close()
            raise

    def start(
        self,
        function: Callable[Concatenate[Any, Caller, _P], Any],
        *arguments: _P.args,
        **_: _P.kwargs,
    ) -> Call:
        """The child puts its object and a Caller before the arguments."""
        if os.getpid() != self._owner:
            detail = f"{self._label} belongs to the process that opened it. Open it in this one."
            raise StagecutError(self._closed.code, detail)
        number = next(self._numbers)
        request = pickle.dumps((number, function, arguments))
        call = self._calls[number] = Call(number, self._label, self._outbox)
        # Only now, since the reader tells just those calls that it finds as it ends.
        if failure := self.failure:
            del self._calls[number]
            cause = "" if failure is self._closed else f" The cause: {failure.detail}"
            raise StagecutError(failure.code, self._closed.detail + cause)
        self._outbox.put(request)
        return call

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        self.failure = self.failure or self._closed
        self._hang_up()
        if threading.current_thread() is not self._reader:
            self._reader.join()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)

    def _attend(self, stack: contextlib.ExitStack) -> None:
        """Until it is closed or fails. Then the child is ended, and all callers are told."""
        with stack:
            threading.Thread(target=self._write, daemon=True).start()
            try:
                self._read()
            except StagecutError as error:
                self.failure = self.failure or error
            except (EOFError, OSError):
                self.failure = self.failure or self._child.death()
            except Exception as error:
                detail = f"{self._label} gave an answer that cannot be read: {summarise(error)}"
                self.failure = self.failure or StagecutError("process_failed", detail)
            self._hang_up()
            self._outbox.put(None)
        assert self.failure is not None
        for call in self._calls.copy().values():
            call.deliver(Message("error", self.failure.to_dict()))

    def _read(self) -> None:
        watchdog = Watchdog()
        with selectors.DefaultSelector() as selector:
            selector.register(self._link, selectors.EVENT_READ)
            while not self.failure:
                is_idle = not self._calls
                is_ready = selector.select(1 if is_idle else _POLL_SECONDS)
                if is_idle:
                    watchdog = Watchdog()
                if not is_ready:
                    watchdog.look([] if is_idle else [self._child])
                    continue
                watchdog.hear()
                number, kind, data = read_json(self._link)
                self._calls[number].deliver(Message(kind, data, read_frame(self._link)))
                if self._calls[number].last:
                    del self._calls[number]

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while request := self._outbox.get():
                send_frame(self._link, request)
