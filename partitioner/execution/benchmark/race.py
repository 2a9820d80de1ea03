"""Finds the fastest for each baseline, in short trials that drop losers at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

from partitioner.errors import StagecutError
from partitioner.execution.benchmark import room
from partitioner.execution.benchmark.driver import Client
from partitioner.execution.benchmark.measure import Contender, runner_of
from partitioner.execution.benchmark.rivals import UNSPLIT, Rival, Roles
from partitioner.execution.benchmark.runner import Track
from partitioner.execution.workload import Workload

_TRIAL_SECONDS = 0.12
# After each lap, how far behind the leader one may be and go on.
_MARGINS = (1.35, 1.0)


class Race:
    """With room for all, the winners stay loaded. Otherwise each has one trial, alone."""

    def __init__(
        self,
        work: Workload,
        track: Track,
        roles: Roles,
        entered: Mapping[Rival, Contender],
        has_room: bool,
    ) -> None:
        self._work, self._track, self._roles, self._has_room = work, track, roles, has_room
        self._entered, self._trials = dict(entered), defaultdict[Rival, list[float]](list)
        self.failures: dict[Rival, str] = {}
        self.was_disturbed = False

    @property
    def rates(self) -> dict[Rival, float]:
        return {rival: fmean(own) for rival, own in self._trials.items()}

    def winners(self) -> dict[str, Rival]:
        """A baseline for which all have failed has none."""
        progress, roles = self._work.progress, self._roles
        if self._has_room:
            progress.update(0, "Loading the baselines")
            self._load(self._entered)
        for lap, margin in enumerate(_MARGINS if self._has_room else _MARGINS[-1:]):
            roles = self._able(roles)
            tried = dict.fromkeys(r for own in roles.values() if len(own) > 1 for r in own)
            for rival in tried:
                progress.update((lap + 1) / (len(_MARGINS) + 1), f"Trying {rival.label}")
                self._try(rival)
            roles = {name: self._leading(own, margin) for name, own in self._able(roles).items()}
            for rival in self._entered.keys() - {r for own in roles.values() for r in own}:
                self._track.stop(self._entered[rival].key)
        return {name: own[0] for name, own in roles.items() if own}

    def _able(self, roles: Roles) -> Roles:
        able = self._entered.keys() - self.failures.keys()
        return {name: [rival for rival in own if rival in able] for name, own in roles.items()}

    def _leading(self, rivals: list[Rival], margin: float) -> list[Rival]:
        rates = defaultdict(float, self.rates)
        best = max((rates[rival] for rival in rivals), default=0.0)
        return [rival for rival in rivals if rates[rival] * margin >= best]

    def _load(self, rivals: Iterable[Rival]) -> None:
        # Those that wait for TensorFlow's import come last, so the others load meanwhile.
        started = {}
        for rival in sorted(rivals, key=lambda rival: self._entered[rival].needs_tensorflow):
            with self._may_fail(rival):
                started[rival] = runner_of(self._work, self._track, self._entered[rival])
        for rival, runner in started.items():
            with self._may_fail(rival):
                runner.wait_until_ready()

    def _try(self, rival: Rival) -> None:
        work, contender = self._work, self._entered[rival]
        sizes = room.running_bytes(work, contender.plan) * rival.copies
        if room.too_large(contender.name, contender.label, sizes, self._track.free):
            return
        with self._may_fail(rival):
            trial = runner_of(work, self._track, contender).ask(Client.trial, _TRIAL_SECONDS)
            self._trials[rival].append(trial["throughput"])
            self.was_disturbed |= trial["was_disturbed"]
        if not self._has_room:
            self._track.stop(contender.key)

    @contextmanager
    def _may_fail(self, rival: Rival) -> Iterator[None]:
        try:
            yield
        except StagecutError as error:
            self._track.stop(self._entered[rival].key)
            # The unsplit model's failure is the benchmark's own, unless it lacks room.
            if rival not in self._roles[UNSPLIT]:
                self.failures[rival] = room.why_lost(error)
            elif not room.lacked_room(error):
                raise
