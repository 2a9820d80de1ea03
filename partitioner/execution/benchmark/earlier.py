"""What earlier benchmarks found of the rivals that are far behind, kept with the model's stages."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from partitioner.execution.benchmark.baseline import Baseline
from partitioner.execution.benchmark.rivals import Rival
from partitioner.execution.reuse import store
from partitioner.execution.reuse.shelf import Shelf
from partitioner.execution.workload import Workload
from partitioner.plan.profiles import own_processor
from partitioner.runtime.cores import available_cores

_VERSION, _RACE, _UNSPLIT = 1, "race", "baseline"
# Drivers, systems and runtimes change without a sign.
_LIFETIME = timedelta(days=14)


class Earlier:
    """For one content of the model, its inputs' shapes, and these cores of this processor."""

    def __init__(self, work: Workload, shelf: Shelf) -> None:
        shapes = {key: value.shape for key, value in work.feeds.items()}
        self._shelf = shelf
        self._key = _VERSION, shapes, work.batch_size, own_processor(), len(available_cores())
        # A user's own code may change while the model's files do not.
        self._is_off = bool(work.model.source.modules)

    def rates(self) -> dict[Rival, float]:
        kept = self._find(_RACE)
        return {Rival(*rival): rate for rival, rate in kept["found"]} if kept else {}

    def keep_rates(self, rates: Mapping[Rival, float]) -> None:
        self._keep(_RACE, list(rates.items()))

    def unsplit(self) -> Baseline | None:
        if not (kept := self._find(_UNSPLIT)):
            return None
        found: Baseline = kept["found"]
        return {**found, "took_turns": False, "measured_at": kept["at"]}

    def keep_unsplit(self, baseline: Baseline | None) -> None:
        """None forgets the earlier figure, which a newer one has outdated."""
        self._keep(_UNSPLIT, baseline)

    def _find(self, kind: str) -> Any:
        entry = None if self._is_off else self._shelf.find(kind, self._key)
        if entry and datetime.now(UTC) - datetime.fromisoformat(entry.facts["at"]) < _LIFETIME:
            return entry.facts
        return None

    def _keep(self, kind: str, found: object) -> None:
        if self._is_off:
            return
        if replaced := self._shelf.find(kind, self._key):
            store.discard(replaced.folder)
        if found is not None:
            facts = {"at": datetime.now(UTC).isoformat(timespec="seconds"), "found": found}
            self._shelf.keep(kind, self._key, facts, {}, ())
