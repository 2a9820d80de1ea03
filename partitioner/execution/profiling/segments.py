"""Measure what a model's nodes cost on its targets, each on its own machine.

Runtimes fuse operators, so a node timed alone says little, and the model is timed in segments: a
small one also `whole`, and a large one in `excerpts`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from partitioner.errors import StagecutError
from partitioner.execution.benchmark.room import unsplit_bytes
from partitioner.execution.headroom import headroom
from partitioner.execution.profiling import excerpts, whole
from partitioner.execution.profiling.places import Needs, Place
from partitioner.execution.profiling.repeats import BEYOND_CACHES_BYTES, MOST_SEGMENTS
from partitioner.execution.workload import Workload
from partitioner.graph.guesses import explaining_guesses
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Profile
from partitioner.plan.runtimes import Runtime
from partitioner.plan.target import CustomTarget
from partitioner.targets.availability import offered_elsewhere

_TIMING_SECONDS = 2.0
# Of weights, for a model that is written and loaded twice. To a machine it is also sent twice.
_MOST_WHOLE_BYTES, _MOST_SENT_BYTES = 750e6, BEYOND_CACHES_BYTES / 2
_TARGET_FAULTS = ("conversion_failed", "unsupported_on_target", "stage_failed", "nothing_fits")


class Profiler:
    """`found` fills as it goes, so a machine that drops out loses nothing of the others'."""

    def __init__(self, work: Workload, targets: Sequence[CustomTarget], training: bool) -> None:
        self._work, self._training = work, training
        self._places = {target: Place.of(target.machine) for target in targets}
        self._subjects: dict[str, whole.Subject] = {}
        self.found: dict[CustomTarget, Profile] = {}

    def run(self) -> None:
        progress = self._work.progress
        large = [target for target in self._places if not self._fit_whole([target])]
        small = [target for target in self._places if target not in large]
        large = self._with_room(large)
        share = len(small) / max(1, len(self._places))
        with progress.span(0, share):
            self._profile_small(small)
        names = list(dict.fromkeys(target.target for target in large))
        for number, name in enumerate(names):
            with progress.span(share, 1), progress.part(number, len(names)):
                self._profile_large([target for target in large if target.target == name])

    def _with_room(self, targets: Sequence[CustomTarget]) -> list[CustomTarget]:
        """One machine that is too small does not keep the others from being measured."""
        lacking = {
            target: reason
            for target in targets
            if (
                reason := excerpts.lack_of_room(
                    self._work, target.runtime, self._places[target], self._training
                )
            )
        }
        if lacking and len(lacking) == len(self._places):
            raise StagecutError("out_of_memory", next(iter(lacking.values())))
        for target, reason in lacking.items():
            self._work.progress.notice(f"{target.runtime.label} has no profile. {reason}")
        return [target for target in targets if target not in lacking]

    def _fit_whole(self, targets: Sequence[CustomTarget]) -> bool:
        """All together, at their one place."""
        work, place, needed, weights = self._work, self._places[targets[0]], 0.0, 0.0
        rows = range(len(work.model.graph.operations))
        for target in targets:
            if unsplit_bytes(work, Plan.whole(work.model.graph, target.target)) > headroom().total:
                return False
            needs, step = (
                Needs(work, target.runtime, self._training),
                -(-len(rows) // MOST_SEGMENTS),
            )
            needed += needs.of([rows, *(rows[first : first + step] for first in rows[::step])])
            weights += 4 * work.model.graph.params  # as it is written, before any is quantised
        room = min(place.room(target.runtime, place.pairs) for target in targets)
        return needed <= room and weights <= (_MOST_SENT_BYTES if place.name else _MOST_WHOLE_BYTES)

    def _profile_small(self, targets: Sequence[CustomTarget]) -> None:
        progress = self._work.progress
        # A process that times CPU stages hides the GPU from itself.
        together: dict[object, list[CustomTarget]] = {}
        for number, target in enumerate(targets):
            with progress.span(0, 0.8), progress.part(number, len(targets)), self._trying([target]):
                if target.target not in self._subjects:
                    with self._writing([target]) as runtime:
                        self._subjects[target.target] = whole.write(self._work, runtime)
                together.setdefault((target.machine_name, target.runtime.device), []).append(target)
        for number, group in enumerate(together.values()):
            with progress.span(0.8, 1), progress.part(number, len(together)):
                if len(group) > 1 and self._fit_whole(group):
                    try:
                        self._time_small(group)
                        continue
                    except StagecutError:
                        pass  # alone, each shows whose fault it is
                for target in group:
                    with self._trying([target]):
                        self._time_small([target])

    def _time_small(self, targets: Sequence[CustomTarget]) -> None:
        subjects, place = [self._subjects[t.target] for t in targets], self._places[targets[0]]
        self._work.progress.update(0, f"Timing {', '.join(t.runtime.label for t in targets)}")
        with explaining_guesses(self._work.model.graph):
            found = whole.measure(self._work, place, subjects, self._training, _TIMING_SECONDS)
        self.found |= zip(targets, found, strict=True)

    def _profile_large(self, targets: Sequence[CustomTarget]) -> None:
        work, places = self._work, [self._places[target] for target in targets]
        with self._trying(targets), explaining_guesses(work.model.graph):
            with work.progress.span(0, 0.4), self._writing(targets) as runtime:
                written = excerpts.write(work, runtime, places, self._training)
            for number, (target, place) in enumerate(zip(targets, places, strict=True)):
                with work.progress.span(0.4, 1), work.progress.part(number, len(targets)):
                    work.progress.update(0, f"Timing {runtime.label}")
                    with self._trying([target]):
                        self.found[target] = excerpts.measure(
                            work, place, written, self._training, _TIMING_SECONDS
                        )

    @contextmanager
    def _writing(self, targets: Sequence[CustomTarget]) -> Iterator[Runtime]:
        """For the one runtime of these targets. This machine need not have another's."""
        if (runtime := targets[0].runtime).emulated:
            raise StagecutError("unsupported_on_target", "It is only emulated here.")
        with offered_elsewhere([target.target for target in targets if target.machine_name]):
            yield runtime

    @contextmanager
    def _trying(self, targets: Sequence[CustomTarget]) -> Iterator[None]:
        """A runtime that cannot run the model gets a profile that says so."""
        try:
            yield
        except StagecutError as error:
            if error.code not in _TARGET_FAULTS:
                raise
            for target in targets:
                where = f" on '{target.machine_name}'" if target.machine_name else ""
                notice = f"{target.runtime.label} has no profile{where}. {error.detail}"
                self._work.progress.notice(notice)
                self.found[target] = Profile([], failure=error.detail)
