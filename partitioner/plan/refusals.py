"""Why no plan fits, and what would. A remedy with a figure has been tried by a quick search."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.plan.fusion import quantised_pairs
from partitioner.plan.holding import bytes_alone, working_bytes
from partitioner.plan.request import Request
from partitioner.plan.target import CustomTarget
from partitioner.wording import decimal_size, name_some, plural

Fits = Callable[[Request], bool]

# All sizes of two significant digits, from 1 kB.
_SIZES = [digits * 10**power for power in range(2, 14) for digits in range(10, 100)]


def no_plan(reason: str) -> StagecutError:
    return StagecutError("nothing_fits", f"No plan fits: {reason}")


class Diagnosis:
    """It lifts the request's constraints in turn, and asks a search whether a plan then `fits`."""

    def __init__(self, request: Request, fits: Fits) -> None:
        self._asked, self._graph, self._search = request, request.costs.graph, fits
        # A joined machine becomes a description of itself, whose limit can be changed.
        targets = [CustomTarget.of(t.target, request.machine(t)) for t in request.targets]
        if request.counts:  # trying every order would take long, so the roomiest go first
            targets.sort(key=lambda target: -(target.memory_limit or np.inf))
            targets = targets[: request.counts[-1]]
            request = replace(request, counts=None, for_latency=True)
        self._request, self._targets = request, targets
        self._unlimited = [replace(target, memory_limit=None) for target in targets]

    def _fits(self, targets: Sequence[CustomTarget]) -> bool:
        return self._search(replace(self._request, targets=targets))

    @property
    def _kept(self) -> str:
        constraints = {
            "tied nodes": self._request.keep_tied,
            "pinned cuts": self._request.pinned,
            "nodes that share a state": self._graph.state and not self._graph.decoder,
            "quantised groups": any(quantised_pairs(self._graph)),
        }
        kept = [name for name, applies in constraints.items() if applies]
        return f", given the {' and the '.join(kept)}" if kept else ""

    def apart_from_memory(self) -> str | None:
        """Why nothing fits, if more memory would not help."""
        if self._fits(self._unlimited):
            return None
        count, barred = len(self._targets), [self._barred(t) for t in self._targets]
        for node in self._graph.operations:
            if all(node.id in own for own in barred):
                return (
                    f"none of the targets can run '{node.id}': {barred[0][node.id]}. "
                    "Add one that can."
                )
        native = CustomTarget.parse(self._graph.traits.default_target)
        if not any(barred) or not self._fits([native] * count):
            fewer = (n for n in range(count - 1, 0, -1) if self._fits([native] * n))
            most = next(fewer, None)
            remedy = f"Ask for {plural(most, 'stage')}" if most else "Pin other cuts, or tie none"
            kept = self._kept or ", since no cut parts a cache" * bool(self._graph.decoder)
            return f"the model cannot be cut into {plural(count, 'stage')}{kept}. {remedy}."
        for index, (target, own) in enumerate(zip(self._targets, barred, strict=True)):
            if own and not self._fits(_with([native] * count, index, self._unlimited[index])):
                key = [*own][-1 if index == count - 1 else 0]
                return (
                    f"stage {index + 1} is on '{target.name}', which can run nothing that could go "
                    f"there{self._kept}. It cannot run '{key}': {own[key]}. Give that stage "
                    "another target, or leave it out."
                )
        target, own = next(pair for pair in zip(self._targets, barred, strict=True) if pair[1])
        key = next(iter(own))
        return (
            f"no cut gives each target only nodes that it can run{self._kept}. For example, "
            f"'{target.name}' cannot run '{key}': {own[key]}. Change the order of the targets, or "
            f"put a stage on '{native.name}'."
        )

    def _barred(self, target: CustomTarget) -> dict[str, str]:
        """The reason for each node that it cannot run, in the graph's order."""
        ids, each = self._graph.columns.ids, []
        for choice in self._request.costs.choices(target):
            obstacles = choice.runtime.obstacles(self._graph, ids)
            each.append({key: reason for reason, keys in obstacles.items() for key in keys})
        return {key: each[0][key] for key in ids if all(key in own for own in each)}

    def large_node(self) -> str | None:
        """The largest node that no target has room for."""
        costs, ids = self._request.costs, self._graph.columns.ids
        least, has_room = np.full(len(ids), np.inf), np.zeros(len(ids), bool)
        targets = list(dict.fromkeys(self._targets))
        for target in targets:
            need = np.min([bytes_alone(costs, c.runtime) for c in costs.choices(target)], axis=0)
            need[self._graph.columns.rows([*self._barred(target)])] = np.inf
            has_room |= np.isfinite(need) & (need <= (target.memory_limit or np.inf))
            least = np.minimum(least, need)
        if has_room.all():
            return None
        row = int(np.where(has_room, 0, least).argmax())
        able = (target for target in targets if ids[row] not in self._barred(target))
        roomiest = max(able, key=lambda target: target.memory_limit or 0)
        return (
            f"'{ids[row]}' alone needs {decimal_size(least[row])}, and the largest memory limit, "
            f"of '{roomiest.name}', is {decimal_size(roomiest.memory_limit or 0)}. More stages "
            f"cannot help. It would fit {self._with_more_memory()}. A smaller batch or precision "
            "needs less, and a dense layer can be sliced into parts: select it in the studio, or "
            "use `stagecut slice`."
        )

    def small_target(self, fits_at_all: Fits | None = None) -> str | None:
        """A target that is too small for its stage, however much room the others have.

        `fits_at_all` may also lower precisions, which the remedy does without.
        """
        targets, search = self._targets, fits_at_all or self._search
        sizes = {n: target.memory_limit for n, target in enumerate(targets) if target.memory_limit}
        if len(targets) < 2 or (len({*sizes.values()}) == 1 and len(sizes) == len(targets)):
            return None
        # The ends have no choice of layers. Of the others, the smallest is the likeliest.
        suspects = {0, len(targets) - 1, min(sizes, key=sizes.__getitem__, default=0)}
        for index in sorted(suspects & sizes.keys(), key=sizes.__getitem__):
            alone = _with(self._unlimited, index, targets[index])
            if not search(replace(self._request, targets=alone)):
                return (
                    f"stage {index + 1} is on '{targets[index].name}', whose "
                    f"{decimal_size(sizes[index])} can hold no layer that could go there"
                    f"{self._kept}. {self._mending(index)}."
                )
        return None

    def _mending(self, index: int) -> str:
        def least_beside(others: Sequence[CustomTarget]) -> int | None:
            own = self._targets[index]
            return _least(lambda n: self._fits(_with(others, index, replace(own, memory_limit=n))))

        size = least_beside(self._targets) or least_beside(self._unlimited)
        remedy = f"Raise its memory to {decimal_size(size)}" if size else "Raise its memory"
        rest = self._targets[:index] + self._targets[index + 1 :]
        return f"{remedy}, or leave that stage out" if self._fits(rest) else remedy

    def too_little_memory(self) -> str:
        costs, targets = self._request.costs, self._targets
        if self._fits(targets):  # a search of a large graph starts with only some of its cuts
            return (
                "so few cuts are possible that the search found none in its time. Give it more "
                "`seconds`, or leave more room in the targets."
            )
        runtime = costs.choices(targets[0])[0].runtime
        whole = costs.held_bytes(runtime).sum() + working_bytes(costs, [runtime]).max()
        limited = [target for target in targets if target.memory_limit]
        total = sum(target.memory_limit or 0 for target in limited)
        names = name_some(sorted({target.name for target in limited}))
        if len(targets) == 1:
            cause = f"and the memory limit of {names} is {decimal_size(total)}"
        else:
            cause = (
                f"and no cut was found that divides it within the memory limits of {names} "
                f"({decimal_size(total)} in all){self._kept}"
            )
        remedies = ", or ".join([*self._with_more_stages(), self._with_more_memory()])
        return f"the model needs about {decimal_size(whole)}, {cause}. It would fit {remedies}."

    def _with_more_stages(self) -> Iterator[str]:
        targets, asked = self._targets, self._asked
        roomiest = max(targets, key=lambda target: target.memory_limit or np.inf)
        if len(targets) < len(asked.targets):
            wider = Diagnosis(replace(asked, counts=range(1, len(asked.targets) + 1)), self._search)
            if wider._fits(wider._targets):
                yield "with more `stages`"
                return
        # Spare stages may stay empty here, so that more of them never fit worse.
        loose = replace(self._request, for_latency=True)
        counts = range(1, limits.MAX_STAGES - len(targets) + 1)
        added = _first(
            counts, lambda n: self._search(replace(loose, targets=targets + [roomiest] * n))
        )
        if added and not asked.counts and len(set(targets)) == 1:
            yield f"in {len(targets) + added} stages"
        elif added:
            noun = "more machine" if asked.counts else "more stage"
            yield f"with {plural(added, noun)} like '{roomiest.name}'"

    def _with_more_memory(self) -> str:
        def raised(size: int) -> list[CustomTarget]:
            return [
                replace(target, memory_limit=target.memory_limit and max(size, target.memory_limit))
                for target in self._targets
            ]

        size = _least(lambda size: self._fits(raised(size)))
        each = " for each stage" * (len(self._targets) > 1)
        # A joined machine's memory also holds the stage's process.
        process = ", besides its process" * any(t.machine_name for t in self._asked.targets)
        return f"with {decimal_size(size)}{each}{process}" if size else "with more memory"


def _with(targets: Sequence[CustomTarget], index: int, other: CustomTarget) -> list[CustomTarget]:
    return [*targets[:index], other, *targets[index + 1 :]]


def _least(suffices: Callable[[int], bool]) -> int | None:
    return _first(_SIZES, suffices)


def _first(values: Sequence[int], suffices: Callable[[int], bool]) -> int | None:
    found = bisect_left(values, True, key=suffices)
    return values[found] if found < len(values) else None
