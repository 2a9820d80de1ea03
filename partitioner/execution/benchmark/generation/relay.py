"""Stands in for a language model's stage on a joined machine. This runs in a child process."""

from partitioner.execution.benchmark.generation.ring import STOP, Inlet, Outlet
from partitioner.execution.benchmark.generation.tally import StepTally
from partitioner.execution.benchmark.relay import in_turn, relaying
from partitioner.execution.benchmark.tally import Passage, StageRun
from partitioner.execution.serving.stages import ServedStage
from partitioner.progress import Progress
from partitioner.runtime.channel import End
from partitioner.runtime.generation.rings import Overlapping
from partitioner.runtime.generation.steps import Row, Step


def relay_steps(progress: Progress, stage: ServedStage, incoming: End, outgoing: End) -> StageRun:
    inlet, outlet, tally = Inlet(incoming), Outlet(outgoing), StepTally()
    passed: list[tuple[int, list[Row], Passage]] = []

    def answered(step: Step) -> None:
        if relay.remote.step(step).failure:
            raise RuntimeError(step.failure)

    def through(step: Step) -> Step:
        if step.rows:
            try:
                _, passage = relay.timed(lambda: answered(step))
            except RuntimeError:  # it rides in the step
                return step
            passed.append((inlet.mode, step.rows, passage))
        return step

    def count() -> None:
        passages = in_turn([passage for *_, passage in passed])
        for (mode, rows, _), passage in zip(passed, passages, strict=True):
            tally.add(mode, rows, passage)
        passed.clear()

    def take() -> None:
        while inlet.mode != STOP:
            for step in inlet.arrivals(waits=True):
                if passed and passed[-1][0] != inlet.mode:  # so no step is under way
                    count()
                station.send(step)
        station.send(Step([], failure="It is over."))

    def hand_on() -> None:
        while True:
            for step in station.receive():
                if not step.rows:
                    return outlet.stop()
                if step.failure:
                    raise RuntimeError(step.failure)
                outlet.send(inlet.mode, step)
            progress.check()

    with relaying(progress, stage) as relay:
        # A deployment's own, which joins the steps that wait and keeps each conversation's order.
        station = Overlapping([through], stage.manifest["generation"], 1, remote={0})
        relay.watch(take, hand_on)
        count()
        return relay.report(tally.means(), tally.trace)
