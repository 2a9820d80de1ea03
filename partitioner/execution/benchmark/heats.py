"""Measures contenders side by side as far as they fit in memory together, and else in heats."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from partitioner.errors import StagecutError
from partitioner.execution.benchmark import room
from partitioner.execution.benchmark.measure import Contender, Measured, measure
from partitioner.execution.headroom import headroom
from partitioner.execution.workload import Workload
from partitioner.progress import Progress


def measure_in_heats(
    work: Workload,
    pipelines: Sequence[Contender],
    baselines: Sequence[Contender],
    seconds: float,
    live: bool = True,
) -> tuple[list[Measured], list[room.Skipped]]:
    everyone = [*pipelines, *baselines]
    sizes = {c.name: room.running_bytes(work, c.plan) * len(c.lanes) for c in everyone}
    return in_heats(
        work.progress, pipelines, baselines, sizes, lambda heat: measure(work, heat, seconds, live)
    )


def in_heats(
    progress: Progress,
    pipelines: Sequence[Contender],
    baselines: Sequence[Contender],
    sizes: Mapping[str, Sequence[int]],
    measure_heat: Callable[[list[Contender]], list[Measured]],
) -> tuple[list[Measured], list[room.Skipped]]:
    """In the given order, but for baselines that do not fit even alone, or die for lack of room."""
    free, everyone = headroom(), [*pipelines, *baselines]
    skipped = {
        c.name: s for c in baselines if (s := room.too_large(c.name, c.label, sizes[c.name], free))
    }
    heats: list[list[Contender]] = []
    for contender in (c for c in everyone if c.name not in skipped):
        for heat in heats:
            if sum(sum(sizes[c.name]) for c in (*heat, contender)) <= free.total:
                heat.append(contender)
                break
        else:
            heats.append([contender])
    measured: dict[str, Measured] = {}
    while heats:
        heat, done = heats.pop(0), len(measured)
        count = done + len(heat) + sum(map(len, heats))
        try:
            with progress.span(done / count, (done + len(heat)) / count):
                results = measure_heat(heat)
        except StagecutError as error:
            fallen = [c for c in heat if c in baselines and c.is_named_in(error)]
            if not (fallen and room.lacked_room(error)):
                raise
            if len(heat) == 1:
                skipped[heat[0].name] = room.lost(heat[0].name, heat[0].label, room.why_lost(error))
            else:  # alone, it may fit
                others = [c for c in heat if c not in fallen]
                heats = [*filter(None, [others]), *heats, *([c] for c in fallen)]
        else:
            measured |= {m.contender.name: replace(m, took_turns=not done) for m in results}
    return [measured[c.name] for c in everyone if c.name in measured], list(skipped.values())
