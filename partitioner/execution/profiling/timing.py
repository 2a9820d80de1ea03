"""Has stages timed: in pinned child processes, or on a joined machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.errors import StagecutError
from partitioner.execution import interference
from partitioner.execution.bundle.inference import blaming
from partitioner.execution.bundle.manifest import Wiring, engines_of
from partitioner.execution.executors.base import Process
from partitioner.execution.executors.local import LocalExecutor
from partitioner.execution.machines.host import Host
from partitioner.execution.machines.hosting import host_of
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task, training_frameworks
from partitioner.execution.profiling.places import Place
from partitioner.execution.workload import Workload
from partitioner.plan.machine import Machine
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, save_arrays
from partitioner.runtime.channel import End, Receiver, Sender
from partitioner.runtime.cores import available_cores
from partitioner.runtime.timing import load_calls, time_calls

Bundle = tuple[Path, Wiring]
Timed = tuple[list[list[float]], interference.Interference]
_BACKWARD = "partitioner.execution.profiling.backward"


@dataclass(frozen=True)
class Round:
    """Bundles that are in memory together. They have one thread, or else all the cores.

    Here, `is_paired` runs two such processes at once.
    """

    bundles: Sequence[Bundle]
    feeds: Feeds
    seconds: float
    training: bool = False
    is_threaded: bool = False
    is_paired: bool = False

    @property
    def backward(self) -> str | None:
        return _BACKWARD if self.training else None


def time_rounds(
    work: Workload, place: Place, rounds: Sequence[Round]
) -> tuple[list[list[Any]], str | None]:
    """For each round and bundle, a row for each stage: its seconds, and in training also those of
    forward and backward together. Also what disturbed the timing here, if anything did."""
    modules, disturbance = work.model.source.modules, None
    # A joined machine may be this very computer.
    with work.progress.exclusive_cores():
        if place.name:
            task = Task(time_there, place, rounds, modules, work.new_folder())
            found = call(work.progress, f"Timing on '{place.name}'", task)
        else:
            timed = [_time_here(work, each) for each in rounds]
            found = [times for times, _ in timed]
            worst = max((lost for _, lost in timed), key=lambda lost: lost["share"])
            if interference.is_disturbed(worst):
                cause, remedy = interference.explain(worst)
                disturbance = f"While it was timed, {cause}. {remedy}"
    shaped = [
        [np.reshape(times, (-1, 1 + each.training)) for times in by_bundle]
        for each, by_bundle in zip(rounds, found, strict=True)
    ]
    return shaped, disturbance


def _time_here(work: Workload, asked: Round) -> Timed:
    cores, processes = available_cores(), []
    shares = [cores] if asked.is_threaded else [[core] for core in cores[: 1 + asked.is_paired]]
    engines = {engine for _, manifest in asked.bundles for engine in engines_of(manifest)}
    if asked.training:  # with the kernels that would train
        engines.update(training_frameworks(work.model.graph.flops))
    with LocalExecutor(work.progress) as executor:
        # Two processes start each turn together, over a channel in each direction.
        senders, receivers = zip(*(executor.channel(1) for _ in shares), strict=True)
        for share, tell, hear in zip(shares, senders, reversed(receivers), strict=True):
            task = Task(time_stages, asked, work.model.source.modules, (tell, hear))
            processes.append(Process("Timing", task.using(*engines), share))
        results = executor.run(processes)
    each_process = (times for times, _ in results)
    means = [np.mean(times, axis=0).tolist() for times in zip(*each_process, strict=True)]
    return means, results[-1][1]  # only the last to start knows of the other


def time_stages(
    progress: Progress, asked: Round, modules: Sequence[str], partner: tuple[End, End]
) -> Timed:
    settings = len(available_cores()), modules, asked.backward, blaming
    passes = [load_calls(path, wiring, asked.feeds, *settings) for path, wiring in asked.bundles]
    tell, hear = Sender(partner[0]), Receiver(partner[1])

    def meet(done: bool) -> bool:
        progress.check()
        tell.send(done)
        theirs, _ = hear.receive()
        hear.release()
        return done and theirs

    meet(False)
    watch = interference.Watch()
    with watch.timing():
        times = time_calls(passes, asked.seconds, meet)
    meet(True)  # neither may end while the other watches it
    return times, watch.result()


def time_there(
    progress: Progress, place: Place, rounds: Sequence[Round], modules: Sequence[str], scratch: Path
) -> list[list[list[float]]]:
    """Each round is a process of its own there, so its memory is free for the next."""
    files = {f"modules/{Path(name).name}": Path(name) for name in modules if name.endswith(".py")}
    modules = [f"modules/{Path(name).name}" if name.endswith(".py") else name for name in modules]
    digests, requests = {}, []
    for number, asked in enumerate(rounds):
        for folder, manifest in asked.bundles:
            for stage in manifest["stages"]:
                for name, digest in {stage["file"]: stage["sha256"], **stage["companions"]}.items():
                    sent_as = f"{folder.name}/{name}"
                    files[sent_as], digests[sent_as] = folder / name, digest
        files[f"{number}.npz"] = scratch / f"{number}.npz"
        requests.append(_request(asked, place, modules, files[f"{number}.npz"]))
    with host_of(progress, Machine(machine_name=place.name)) as host:
        if rounds[0].training:  # before the stages are sent
            _ask(host, host.send({}), {"backward": _BACKWARD, "bundles": []})
        with progress.span(0, 0.5):
            there = host.send(files, digests)
        found = []
        for number, request in enumerate(requests):
            progress.update(0.5 + 0.5 * number / len(rounds), f"Timing on {host.label}")
            found.append(_ask(host, there, request))
        if host.is_shared():
            progress.notice(f"Other work runs on {host.label}, which may have slowed its profile.")
    return found


def _request(asked: Round, place: Place, modules: Sequence[str], path: Path) -> dict[str, Any]:
    """It saves the feeds that these stages read at `path`."""
    read = {key for _, wiring in asked.bundles for s in wiring["stages"] for key in s["inputs"]}
    fed = sorted(read & asked.feeds.keys())
    save_arrays(path, {str(number): asked.feeds[key] for number, key in enumerate(fed)})
    return {
        "bundles": [(folder.name, manifest) for folder, manifest in asked.bundles],
        "feeds": path.name,
        "fed": fed,
        "threads": place.cores if asked.is_threaded else 1,
        "modules": modules,
        "backward": asked.backward,
        "seconds": asked.seconds,
    }


def _ask(host: Host, folder: str, request: dict[str, Any]) -> list[list[float]]:
    try:
        answer = host.run(folder, "timing", request)
    except StagecutError as error:
        if error.code != "stage_failed":
            raise
        # The machine's fault is not kept as the target's, since it can be mended.
        raise StagecutError("process_failed", error.detail, error.data) from None
    if "missing" in answer:
        raise StagecutError(
            "unsupported_on_machine",
            f"A profile for training needs all of Stagecut on {host.label}, which lacks "
            f"'{answer['missing']}'. Install Stagecut there, and run its join line again.",
        )
    if "failure" in answer:
        index, target, cause = answer["failure"]
        with blaming(index, target):
            raise RuntimeError(cause)
    times: list[list[float]] = answer["times"]
    return times
