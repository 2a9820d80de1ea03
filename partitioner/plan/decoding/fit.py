"""Whether a language model fits its machines, at what context, and what else would."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from typing_extensions import TypedDict

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.plan.decoding.choosing import MOST_MACHINES, choose
from partitioner.plan.decoding.search import Run, Search
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.hosts import PROCESS_BYTES
from partitioner.plan.refusals import Diagnosis, no_plan
from partitioner.plan.request import Request
from partitioner.plan.target import CustomTarget
from partitioner.wording import decimal_size, plural

_LEAST_CONTEXT = 2
# Where the model states none.
_MOST_CONTEXT = 2**20


class LossyStage(TypedDict):
    """Stages are counted from 0."""

    stage: int
    precision: str


class MemoryFit(TypedDict):
    """`fits` and `largest_context` are for the targets as they were given, with the best cuts.

    Where it does not fit, the proposed plan has `lossy` stages. It holds `plan_context` tokens.
    """

    fits: bool
    largest_context: int | None
    lossy: list[LossyStage]
    plan_context: int
    summary: str


def find_runs(search: Search, lossy: bool, seconds: float = math.inf) -> list[Run] | None:
    return choose(search, lossy, seconds) if search.request.counts else search.best(lossy)


def best_runs(search: Search, lossy: bool, seconds: float = math.inf) -> list[Run]:
    if runs := find_runs(search, lossy, seconds):
        return runs
    raise _nothing_fits(search)


def describe_fit(search: Search, runs: list[Run]) -> MemoryFit:
    largest = _largest_context(search, lambda usage: search.fitting(usage, lossy=False))
    own = _largest_context(search, lambda usage: search.holds(runs, usage)) or search.usage.context
    lossy, asked = _lossy_stages(runs), _asked(search.usage)
    reach = "the model's whole context of" if own == _most_context(search) else "up to"
    held = f"This plan holds {reach} {own:,} tokens"
    if lossy:
        limit = f"only up to a context of {largest:,}" if largest else ""
        if streams := _most_streams(search, lambda usage: search.fitting(usage, lossy=False)):
            limit += f"{', or' if limit else 'only'} for {plural(streams, 'stream')}"
        limit = f": it fits {limit}" if limit else ", or at any shorter context"
        summary = (
            f"As given, it does not fit these machines {asked}{limit}. It does fit with "
            f"{_named(lossy)}. That is lossy, so answers may change; splitting measures by how "
            f"much. {held}."
        )
    else:
        others = f", and other cuts up to {largest:,}" if largest and largest > own else ""
        summary = f"It fits these machines {asked}. {held}{others}."
    return {
        "fits": not lossy,
        "largest_context": largest,
        "lossy": lossy,
        "plan_context": own,
        "summary": summary,
    }


def _most_context(search: Search) -> int:
    return search.request.costs.graph.processing.get("generation", {}).get("context", _MOST_CONTEXT)


def _largest_context(search: Search, fits: Callable[[Usage], object]) -> int | None:
    contexts = range(_LEAST_CONTEXT, _most_context(search) + 1)
    return _last(contexts, lambda context: fits(replace(search.usage, context=context)))


def _most_streams(search: Search, fits: Callable[[Usage], object]) -> int | None:
    fewer = range(1, search.usage.streams)
    return _last(fewer, lambda streams: fits(replace(search.usage, streams=streams)))


def _last(values: range, holds: Callable[[int], object]) -> int | None:
    count = bisect_left(values, True, key=lambda value: not holds(value))
    return values[count - 1] if count else None


def _lossy_stages(runs: list[Run]) -> list[LossyStage]:
    return [
        {"stage": index, "precision": run.option.target.runtime.precision}
        for index, run in enumerate(runs)
        if run.option.loss
    ]


def _named(stages: list[LossyStage]) -> str:
    numbers: dict[str, list[str]] = {}
    for stage in stages:
        numbers.setdefault(stage["precision"], []).append(str(stage["stage"] + 1))
    return ", and ".join(
        f"stages {', '.join(own[:-1])} and {own[-1]} in {precision}"
        if len(own) > 1
        else f"stage {own[0]} in {precision}"
        for precision, own in numbers.items()
    )


def _asked(usage: Usage) -> str:
    return f"at a context of {usage.context:,} with {plural(usage.streams, 'stream')}"


def _nothing_fits(search: Search) -> StagecutError:
    def fits(request: Request, lossy: bool = False) -> bool:
        return bool(Search(request, search.usage).fitting(search.usage, lossy))

    why = Diagnosis(search.request, fits)
    if reason := why.apart_from_memory() or why.small_target(partial(fits, lossy=True)):
        return no_plan(reason)
    *others, last = _remedies(search)
    cause = ""
    if oversized := search.oversized():
        cause = (
            f" A stage for '{oversized[0]}' alone needs {decimal_size(oversized[1])} in its "
            "smallest precision, which is more than any of them has."
        )
    return no_plan(
        f"the model is too large for these machines {_asked(search.usage)}.{cause} It would fit "
        f"{'; '.join([*others, f'or {last}' if others else last])}."
    )


def _remedies(search: Search) -> Iterator[str]:
    request, usage = search.request, search.usage

    def manner(runs: list[Run] | None) -> str:
        lossy = _lossy_stages(runs or [])
        return f" with {_named(lossy)} (lossy)" if lossy else ""

    def fitting(changed: Usage) -> list[Run] | None:
        return search.fitting(changed, lossy=True)

    if runs := fitting(usage):
        yield f"{manner(runs).strip()}, which auto-split proposes"
    else:
        if context := _largest_context(search, fitting):
            yield f"at a context of {context:,}{manner(fitting(replace(usage, context=context)))}"
        if streams := _most_streams(search, fitting):
            runs = fitting(replace(usage, streams=streams))
            yield f"for {plural(streams, 'stream')}{manner(runs)}"
    targets, counts = list(request.targets), request.counts
    if counts and counts[-1] < len(targets):
        counts = range(1, len(targets) + 1)
        if runs := Search(replace(request, counts=counts), usage).fitting(usage, lossy=True):
            yield f"with more `stages`{manner(runs)}"
    alike = CustomTarget.of(targets[-1].target, request.machine(targets[-1]))
    for added in (1, 2, 4, 8):
        if (total := len(targets) + added) <= (MOST_MACHINES if counts else limits.MAX_STAGES):
            wider = counts and range(1, total + 1)
            more = Search(replace(request, targets=targets + [alike] * added, counts=wider), usage)
            if runs := more.fitting(usage, lossy=True):
                yield f"on {plural(added, 'more machine')} like the last{manner(runs)}"
                break
    enough = 2.0
    while not search.fitting(usage, lossy=False, room=enough):
        enough *= 2
    steps = range(1000, 0, -1)
    least = _last(steps, lambda n: search.fitting(usage, lossy=False, room=enough * n / 1000))
    room = enough * (least or 1000) / 1000
    runs, sizes = search.fitting(usage, lossy=False, room=room) or [], []
    is_in_order = not request.counts and len(runs) == len(targets)
    for index, target in enumerate(targets):
        if limit := request.machine(target).memory_limit:
            suffices = is_in_order and search.holds(runs[index : index + 1], usage)
            # What a joined machine has includes the stage's process.
            process = PROCESS_BYTES if request.costs.hosts.of(target) else 0
            sizes.append(f"{math.ceil((limit * (1 if suffices else room) + process) / 1e6):,}")
    yield f"as it is in {' + '.join(sizes)} MB"
