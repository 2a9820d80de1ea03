"""One machine, as Ray's driver sees it: it takes files, and runs a process on them."""

import errno
import json
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError, is_out_of_memory, summarise
from partitioner.execution.bundle.manifest import sha256_of
from partitioner.execution.bundle.standalone import RUNTIME_NAME, copied_files
from partitioner.execution.machines import node, store
from partitioner.execution.machines.clusters import cluster_of, not_offered, resource_of
from partitioner.execution.machines.connection import actor_on, clock_offset, connect
from partitioner.execution.processes import launcher
from partitioner.execution.processes.watchdog import RUNTIME_ALLOWANCE_BYTES
from partitioner.plan import joined
from partitioner.plan.machine import Machine
from partitioner.progress import Progress
from partitioner.wording import byte_size

_CHUNK_BYTES, _CHUNKS_IN_FLIGHT = 4 * 1024**2, 3
# Starting an actor, or writing a large file through to a slow disk.
_LONG_SECONDS = 300.0
_SILENCE_SECONDS = 15.0
_POLL_SECONDS, _TELLING_SECONDS, _RENEWING_SECONDS = 0.1, 0.5, 5.0


class Host:
    """`address` is where its node listens, and `label` names it within a sentence."""

    def __init__(self, progress: Progress, machine: Machine) -> None:
        self._progress, self._machine, self._closed = progress, machine, threading.Event()
        self._ray = ray = connect(cluster_of(machine))
        for module in (node, store):
            ray.cloudpickle.register_pickle_by_value(module)
        resource = str(resource_of(machine))
        # A machine that has just rejoined may still have its old node beside the new one.
        nodes = [n for n in ray.nodes() if n["Alive"] and resource in n["Resources"]]
        if not nodes:
            raise not_offered(resource)
        actors = [actor_on(ray, each["NodeID"], node.Node) for each in nodes]
        self._choose(nodes[0])
        first = self._first([actor.now.remote() for actor in actors])
        self._actor = actors[first]
        self._choose(nodes[first])
        self.ask("open", (*launcher.KEPT_NAMES, *launcher.KEPT_PREFIXES), launcher.FORCED)
        threading.Thread(target=self._renew, daemon=True).start()

    def _choose(self, chosen: Mapping[str, Any]) -> None:
        self.address, name = chosen["NodeManagerAddress"], self._machine.machine_name
        self.label = f"the machine '{name}'" if name else f"the node {self.address}"

    def _first(self, answers: list[Any]) -> int:
        waiting = list(answers)
        while True:
            waiting.remove(answer := self._await(waiting, _LONG_SECONDS))
            try:
                self._get(answer)
            except StagecutError:
                if not waiting:
                    raise
            else:
                return answers.index(answer)

    def _renew(self) -> None:
        while not self._closed.wait(_RENEWING_SECONDS):
            self._actor.now.remote()

    def ask(self, method: str, *arguments: Any, seconds: float = _LONG_SECONDS) -> Any:
        return self._get(getattr(self._actor, method).remote(*arguments), seconds)

    def _await(self, answers: list[Any], seconds: float) -> Any:
        """The dashboard may know that a machine has gone long before Ray does."""
        deadline, name = time.monotonic() + seconds, self._machine.machine_name
        while not (ready := self._ray.wait(answers, timeout=1)[0]):
            if time.monotonic() > deadline or (name and not joined.find(name).is_online):
                raise self.lost()
            self._progress.check()
        return ready[0]

    def _get(self, answer: Any, seconds: float = _LONG_SECONDS) -> Any:
        try:
            return self._ray.get(self._await([answer], seconds))
        except self._ray.exceptions.RayTaskError as error:
            raise self._failure(error.cause) from None
        except self._ray.exceptions.RayError as error:
            raise self.lost(str(error)) from None

    def lost(self, trace: str = "") -> StagecutError:
        remedy = "run its join line there again" if self._machine.machine_name else "bring it back"
        detail = f"Contact with {self.label} was lost. Check that it is on, and {remedy}."
        return StagecutError("node_lost", detail, {"trace": trace})

    def _failure(self, cause: Exception) -> StagecutError:
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            return StagecutError(
                "disk_full",
                f"The disk of {self.label} is full. {cause.strerror}. Free some space there.",
            )
        return StagecutError(
            "process_failed",
            f"Files cannot be kept or run on {self.label}: {summarise(cause)}. Check its disk, "
            "and that the bundle is as it was written.",
        )

    def send(
        self,
        files: Mapping[str, Path],
        digests: Mapping[str, str] | None = None,
        texts: Mapping[str, str] | None = None,
    ) -> str:
        """A folder there with these files, run.py and the runtime. Known `digests` spare reading
        a file that is there already. `texts` are further files, which are not kept."""
        files, known = {**files, **copied_files()}, digests or {}
        named = {name: known.get(name) or sha256_of(path) for name, path in files.items()}
        paths = {named[name]: path for name, path in files.items()}
        sizes = {digest: path.stat().st_size for digest, path in paths.items()}
        missing = self.ask("hold", sizes)
        total, sent, told_at = sum(sizes[digest] for digest in missing), 0, 0.0
        in_flight: deque[Any] = deque()
        for digest in missing:
            for chunk, is_last in _chunks(paths[digest]):
                if time.monotonic() - told_at > _TELLING_SECONDS:
                    told_at, amount = time.monotonic(), f"{byte_size(sent)} of {byte_size(total)}"
                    message = f"Sending files to {self.label}: {amount}"
                    self._progress.update(sent / max(1, total), message)
                if len(in_flight) == _CHUNKS_IN_FLIGHT:
                    self._get(in_flight.popleft())
                in_flight.append(self._actor.append.remote(digest, chunk, is_last))
                sent += len(chunk)
        for answer in in_flight:
            self._get(answer)
        return str(self.ask("lay_out", named, texts or {}))

    def run(self, folder: str, module: str, arguments: Any) -> Any:
        """A module of the runtime, as a program. It reads JSON, and its last line is JSON."""
        self.start(folder, ["-m", f"{RUNTIME_NAME}.{module}"], json.dumps(arguments), work=folder)
        while (state := self._poll())["code"] is None:
            self._progress.check()
            time.sleep(_POLL_SECONDS)
        if state["code"]:
            raise self._death(f"The {module}", state)
        return json.loads(state["output"].splitlines()[-1])

    def start(
        self,
        folder: str,
        arguments: Sequence[str],
        given: str = "",
        environment: Mapping[str, str] | None = None,
        *,
        work: str,
    ) -> None:
        """Python with these `arguments`. `work` is the same for processes that belong together."""
        limit, self._work = self._machine.memory_limit, work
        most = limit and limit + RUNTIME_ALLOWANCE_BYTES
        self.ask("start", folder, arguments, given, environment or {}, most, work)

    def output(self, what: str) -> str:
        """What the process has printed. Its end is a failure of `what`."""
        if (state := self._poll())["code"] is not None:
            raise self._death(what, state)
        return str(state["output"])

    def _poll(self) -> Any:
        return self.ask("poll", seconds=_SILENCE_SECONDS)

    def _death(self, what: str, state: Mapping[str, Any]) -> StagecutError:
        what, code, data = f"{what} on {self.label}", state["code"], {"trace": state["errors"]}
        said = (state["errors"].strip().splitlines() or ["It gave no reason."])[-1]
        cause = RuntimeError(state["errors"].rpartition("\nError: ")[2] if code == 2 else said)
        smaller = "Use more stages, or smaller batches or contexts"
        if state["outgrown"] == state["lent"]:
            over = (
                f"needed more than the {byte_size(state['lent'])} of memory that the machine offers"
            )
            return StagecutError("out_of_memory", f"{what} {over}, and was ended. {smaller}.")
        if state["outgrown"] and (limit := self._machine.memory_limit):
            over = f"grew far over its target's memory limit of {byte_size(limit)}"
            detail = f"{what} {over}, and was ended. {smaller}, or raise the limit."
            return StagecutError("out_of_memory", detail)
        if is_out_of_memory(cause) or "MemoryError" in said:
            return StagecutError("out_of_memory", f"{what} ran out of memory. {smaller}.", data)
        if code <= 0:
            how = f"was ended by {signal.Signals(-code).name}" if code else "was stopped"
            detail = f"{what} {how}. Try again; if it repeats, check the free memory there."
            return StagecutError("process_died", detail, data)
        if "is damaged" in said:
            self.ask("drop_damaged")
            detail = f"{what} found a damaged file in the cache, which has been dropped. Try again."
            return StagecutError("process_died", detail, data)
        remedy = (
            "Install it there." if "No module named" in said else "Check what is installed there."
        )
        reason = summarise(cause).removeprefix("Error: ").rstrip(".")
        return StagecutError("stage_failed", f"{what} failed: {reason}. {remedy}", data)

    def is_shared(self) -> bool:
        """Whether other work has a process there."""
        return any(work != self._work for work in self.ask("other_work"))

    def clock_offset(self) -> float:
        """What to add to its clock, for this computer's."""
        return clock_offset(lambda: self.ask("now"))

    def close(self) -> None:
        self._closed.set()
        self._ray.wait([self._actor.close.remote()], timeout=1)
        self._ray.kill(self._actor)


def _chunks(path: Path) -> Iterator[tuple[bytes, bool]]:
    """Each with whether it is the last."""
    with path.open("rb") as file:
        while len(chunk := file.read(_CHUNK_BYTES)) == _CHUNK_BYTES:
            yield chunk, False
        yield chunk, True
