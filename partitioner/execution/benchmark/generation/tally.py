"""Where the time of a language model's stage goes, apart for prompts and for new tokens."""

from partitioner.execution.benchmark.generation.ring import PROMPTS, STOP, TOKENS, TRACED
from partitioner.execution.benchmark.tally import Means, Passage, Tally
from partitioner.runtime.generation.steps import Row

_TRACED_STEPS = 12


class StepTally:
    def __init__(self) -> None:
        self._tally, self._mode = Tally(), STOP
        self._rows, self._prompts, self._reading = 0, 0, 0.0
        self.trace = self._tally.trace

    def add(self, mode: int, rows: list[Row], passage: Passage) -> None:
        if mode != self._mode:
            self._tally.pause()
        self._mode = mode
        self._tally.add(passage, mode in (TOKENS, TRACED))
        if mode == PROMPTS:
            self._prompts += sum(row.choice is not None for row in rows)
            self._reading += passage.computed - passage.started
        elif mode in (TOKENS, TRACED):
            self._rows += len(rows)
        if mode == TRACED and len(self.trace) < _TRACED_STEPS:
            self.trace.append((len(self.trace), passage))

    def means(self) -> Means:
        return {
            **self._tally.means(),
            "prompt_ms": self._reading * 1e3 / self._prompts,
            "busy_share": self._tally.busy_share,
            "mean_batch": self._rows / self._tally.count,
        }
