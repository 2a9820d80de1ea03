"""How the processes of a run write one checkpoint together, wherever they are.

On a cluster, each sends its file to a writer process on the caller's machine.
"""

import os
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.progress import Progress
from partitioner.runtime.channel import End, OpenChannel, Receiver, Sender
from partitioner.runtime.framing import PeerGoneError
from partitioner.training import checkpoints
from partitioner.training.checkpoints import Position
from partitioner.training.job import TrainingJob
from partitioner.training.peers import Peers

_CHUNK_BYTES = 4 * 1024**2

# The end to send on, and the end to hear the other side on.
Duplex = tuple[End, End]


def duplex(open_channel: OpenChannel) -> tuple[Duplex, Duplex]:
    (ask, hear_question), (answer, hear_answer) = open_channel(1), open_channel(1)
    return (ask, hear_answer), (answer, hear_question)


class Saver:
    def __init__(self, job: TrainingJob, rank: int, peers: Peers, writer: Duplex | None) -> None:
        self._job, self._rank, self._peers = job, rank, peers
        self._writer = writer and (Sender(writer[0]), Receiver(writer[1]))

    def save(self, at: Position, write: Callable[[Path], bool]) -> bool:
        """`write` says whether what it wrote is good. Unless all are, the last checkpoint stays."""
        job = self._job
        # A new name each time, so that nothing is written over the last good checkpoint.
        name = self._peers.gather(f"checkpoint-step-{at.total_steps}-{uuid.uuid4().hex[:6]}")[0]
        path = job.state_file(name, *job.ranks[self._rank])
        # On the writer's machine, that path is the writer's to write.
        local = path.with_suffix(".outgoing") if self._writer else path
        good = write(local)
        if self._writer and local.exists():
            with local.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    self._tell(["append", name, path.name], [np.frombuffer(chunk, "uint8")])
            local.unlink()
        if not all(self._peers.gather(good)):
            return False
        at.saved_in = name
        if self._rank == 0 and self._writer:
            self._tell(["commit", asdict(at)])
        elif self._rank == 0:
            checkpoints.commit(job.checkpoint_folder, at, job.fingerprint)
        return True

    def _tell(self, message: list[Any], arrays: Sequence[Any] = ()) -> None:
        assert self._writer is not None
        sender, answers = self._writer
        sender.send(message, arrays)
        answers.receive()
        answers.release()


def write_checkpoints(
    progress: Progress, folder: Path, fingerprint: str, ranks: Sequence[Duplex]
) -> None:
    """Serve each process until it ends."""

    def serve(answers: Sender, requests: Receiver) -> None:
        while True:
            (action, *details), arrays = requests.receive()
            if action == "commit":
                checkpoints.commit(folder, Position(**details[0]), fingerprint)
            else:
                path = folder.joinpath(*(Path(part).name for part in details))
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(arrays[0])
                    file.flush()
                    os.fsync(file.fileno())
            progress.check()
            requests.release()
            answers.send(None)

    # Not as a context: after a failure, the other threads would be waited for.
    pool = ThreadPoolExecutor(len(ranks))
    for served in as_completed([pool.submit(serve, Sender(a), Receiver(b)) for a, b in ranks]):
        if not isinstance(served.exception(), PeerGoneError):
            served.result()
