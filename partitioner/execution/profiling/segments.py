"""Measure what a model's nodes cost on its targets, each on its own machine.

Runtimes fuse operators, so a node timed alone says little. A small model is timed `whole`, and a
large one in `excerpts`.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from partitioner.errors import StagecutError
from partitioner.execution.benchmark.room import unsplit_bytes
from partitioner.execution.bundle.writing import write_each
from partitioner.execution.headroom import headroom
from partitioner.execution.profiling import excerpts, race, subjects, whole
from partitioner.execution.profiling.places import Needs, Place
from partitioner.execution.profiling.repeats import BEYOND_CACHES_BYTES, MOST_SEGMENTS
from partitioner.execution.profiling.timing import Bundle
from partitioner.execution.workload import Workload
from partitioner.graph.guesses import explaining_guesses
from partitioner.graph.traits import TRACEABLE
from partitioner.plan.costs import CostModel
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Profile
from partitioner.plan.runtimes import Runtime
from partitioner.plan.target import CustomTarget
from partitioner.targets.availability import offered_elsewhere

_TIMING_SECONDS = 1.0
# Of weights, for a model that is written and loaded twice. To a machine it is also sent twice.
_MOST_WHOLE_BYTES, _MOST_SENT_BYTES = 750e6, BEYOND_CACHES_BYTES / 2
_TARGET_FAULTS = ("conversion_failed", "unsupported_on_target", "stage_failed", "nothing_fits")


class Profiler:
    """`found` fills as it goes, so a machine that drops out loses nothing of the others'.

    Of `rivals` only the fastest is wanted, so one that is far behind is timed just briefly.
    """

    def __init__(
        self,
        work: Workload,
        targets: Sequence[CustomTarget],
        training: bool,
        rivals: Collection[CustomTarget] = (),
    ) -> None:
        self._work, self._training, self._rivals = work, training, rivals
        self._places = {target: Place.of(target.machine) for target in targets}
        self._subjects: dict[Runtime, subjects.Subject] = {}
        self._raced: dict[CustomTarget, float] = {}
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
        with progress.span(0, 0.5):
            wholes = self._write_whole(targets)
        with progress.span(0.5, 0.65):
            self._drop_losers([target for target in targets if target not in self.found], wholes)
        with progress.span(0.65, 0.8):
            self._prepare([target for target in targets if target not in self.found], wholes)
        # A process that times CPU stages hides the GPU from itself.
        together: dict[object, list[CustomTarget]] = {}
        for target in (target for target in targets if target not in self.found):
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
        self._rescale_losers()

    def _write_whole(self, targets: Sequence[CustomTarget]) -> dict[Runtime, Bundle]:
        work, wholes = self._work, {}
        for target in targets:
            with self._trying([target]):
                _require_real(target.runtime)
        wanted = list(dict.fromkeys(t.runtime for t in targets if t not in self.found))
        with _offered(targets):
            written = write_each(work, [Plan.whole(work.model.graph, r.name) for r in wanted])
        for runtime, bundle in zip(wanted, written, strict=True):
            with self._trying([target for target in targets if target.runtime is runtime]):
                if isinstance(bundle, StagecutError):
                    raise bundle
                wholes[runtime] = bundle
        return wholes

    def _drop_losers(self, targets: Sequence[CustomTarget], wholes: dict[Runtime, Bundle]) -> None:
        work = self._work
        rivals = [
            target for target in targets if target in self._rivals and not target.machine_name
        ]
        # Without TensorFlow among them, a profile takes little longer than the race would.
        if TRACEABLE not in work.model.graph.traits.pieces or self._training:
            return
        if rivals and self._fit_whole(rivals):
            costs = CostModel(work.model.graph, work.batch_size)
            kept = (t for t in self._rivals if t not in self._places and not t.machine_name)
            best = min((p.total for p in map(costs.profile, kept) if p), default=math.inf)
            raced = race.run(work, {t.runtime: wholes[t.runtime] for t in rivals})
            self._raced = {t: raced[t.runtime] for t in rivals if t.runtime in raced}
            behind = race.losers(raced, best)
            for target in (target for target in rivals if target.runtime in behind):
                self.found[target] = whole.of_loser(work, target.runtime, raced[target.runtime])

    def _rescale_losers(self) -> None:
        """The race's calls find their caches warm and never wait for a core, so only its ratios
        compare with a full profile."""
        found = {t: own for t in self._raced if not (own := self.found[t]).failure}
        if not (in_full := [target for target, own in found.items() if own.method != "whole"]):
            return
        fastest = min(in_full, key=lambda target: found[target].total)
        scale = found[fastest].total / self._raced[fastest]
        for target in found.keys() - in_full:
            scaled = whole.of_loser(self._work, target.runtime, scale * self._raced[target])
            self.found[target] = replace(scaled, disturbance=found[fastest].disturbance)

    def _prepare(self, targets: Sequence[CustomTarget], wholes: dict[Runtime, Bundle]) -> None:
        work, wholes = self._work, {target.runtime: wholes[target.runtime] for target in targets}
        is_here = not any(target.machine_name for target in targets)
        if targets and not self._training:
            self._subjects = subjects.without_converting(work, wholes, is_here)
        waiting = [runtime for runtime in wholes if runtime not in self._subjects]
        for number, runtime in enumerate(waiting):
            own = [target for target in targets if target.runtime is runtime]
            with work.progress.part(number, len(waiting)), self._trying(own), _offered(own):
                self._subjects[runtime] = subjects.in_own_segments(work, runtime, wholes[runtime])

    def _time_small(self, targets: Sequence[CustomTarget]) -> None:
        timed, place = [self._subjects[t.runtime] for t in targets], self._places[targets[0]]
        self._work.progress.update(0, f"Timing {', '.join(t.runtime.label for t in targets)}")
        with explaining_guesses(self._work.model.graph):
            found = whole.measure(self._work, place, timed, self._training, _TIMING_SECONDS)
        self.found |= zip(targets, found, strict=True)

    def _profile_large(self, targets: Sequence[CustomTarget]) -> None:
        work, places = self._work, [self._places[target] for target in targets]
        with self._trying(targets), explaining_guesses(work.model.graph):
            _require_real(runtime := targets[0].runtime)
            with work.progress.span(0, 0.4), _offered(targets):
                written = excerpts.write(work, runtime, places, self._training)
            for number, (target, place) in enumerate(zip(targets, places, strict=True)):
                with work.progress.span(0.4, 1), work.progress.part(number, len(targets)):
                    work.progress.update(0, f"Timing {runtime.label}")
                    with self._trying([target]):
                        self.found[target] = excerpts.measure(
                            work, place, written, self._training, 2 * _TIMING_SECONDS
                        )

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


def _require_real(runtime: Runtime) -> None:
    if runtime.emulated:
        raise StagecutError("unsupported_on_target", "It is only emulated here.")


def _offered(targets: Sequence[CustomTarget]) -> AbstractContextManager[None]:
    """This machine need not have another's runtimes to write for them."""
    return offered_elsewhere([target.target for target in targets if target.machine_name])
