"""Notices children that hang, are stopped, or outgrow their memory."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence

import psutil

from partitioner.errors import StagecutError
from partitioner.execution.processes.handle import Child

# A target's limit is for its weights and tensors. This is room for the runtime around them.
RUNTIME_ALLOWANCE_BYTES = 512 * 1024**2
_STOPPED_SECONDS = 15.0
_INTERVAL_SECONDS = 0.2
# In the stack of a process that waits for a message, or for a free slot.
_WAITING = ("read_exactly", "runtime/channel.py")


def hang_seconds() -> float:
    return float(os.environ.get("STAGECUT_HANG_SECONDS") or 900)


class Watchdog:
    def __init__(self, silence_counts: bool = True) -> None:
        self._patience = hang_seconds()
        self._silence_counts = silence_counts
        self._heard_at = self._looked_at = time.monotonic()
        self._last_running: dict[Child, float] = {}

    def hear(self) -> None:
        self._heard_at = time.monotonic()

    def look(self, working: Sequence[Child]) -> None:
        now = time.monotonic()
        if now - self._looked_at < _INTERVAL_SECONDS or not working:
            return
        self._looked_at = now
        for child in working:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._look_at(child, psutil.Process(child.pid), now)
        if self._silence_counts and now - self._heard_at > self._patience:
            culprit = _not_waiting(working)
            raise StagecutError(
                "process_hung",
                f"{culprit.label} made no progress for {self._patience:g} seconds and was ended. "
                "If it is only slow, raise STAGECUT_HANG_SECONDS.",
                {"trace": culprit.output()},
            )

    def _look_at(self, child: Child, process: psutil.Process, now: float) -> None:
        if process.status() != psutil.STATUS_STOPPED:
            self._last_running[child] = now
        elif now - self._last_running.setdefault(child, now) > min(
            _STOPPED_SECONDS, self._patience
        ):
            raise StagecutError(
                "process_hung", f"{child.label} was suspended and did not continue. Run it again."
            )
        if child.memory_limit:
            memory = process.memory_info()
            # Pages that map files, such as the frameworks' code, are not the stage's own.
            used = memory.rss - getattr(memory, "shared", 0)
            child.idle_bytes = min(child.idle_bytes or used, used)
            if used - child.idle_bytes > child.memory_limit + RUNTIME_ALLOWANCE_BYTES:
                raise StagecutError(
                    "out_of_memory",
                    f"{child.label} grew by {(used - child.idle_bytes) / 1e6:,.0f} MB, far over "
                    f"its target's memory limit of {child.memory_limit / 1e6:,.4g} MB, and was "
                    "ended. Use smaller batches or more stages, or raise the limit.",
                )


def _not_waiting(children: Sequence[Child]) -> Child:
    """One stuck process leaves all the others waiting on a channel. Their stacks tell which."""
    for child in children:
        with contextlib.suppress(ProcessLookupError):
            if child.pid:
                os.kill(child.pid, signal.SIGUSR1)
    time.sleep(0.5)
    stuck = (c for c in children if not any(sign in c.output() for sign in _WAITING))
    return next(stuck, children[0])
