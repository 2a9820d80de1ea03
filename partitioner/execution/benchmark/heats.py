"""Measures contenders side by side as far as they fit in memory together, and else in heats."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

from partitioner.errors import StagecutError
from partitioner.execution.benchmark import room
from partitioner.execution.benchmark.measure import Contender, Measured, measure
from partitioner.execution.benchmark.runner import Track
from partitioner.execution.workload import Workload


def measure_in_heats(
    work: Workload,
    pipelines: Sequence[Contender],
    baselines: Sequence[Contender],
    seconds: float,
    live: bool = True,
    track: Track | None = None,
) -> tuple[list[Measured], list[room.Skipped]]:
    everyone = [*pipelines, *baselines]
    sizes = {c.name: room.running_bytes(work, c.plan) * len(c.lanes) for c in everyone}
    with nullcontext(track) if track else Track(work.progress) as held:
        return in_heats(
            held, pipelines, baselines, sizes, lambda heat: measure(work, heat, seconds, live, held)
        )


def in_heats(
    track: Track,
    pipelines: Sequence[Contender],
    baselines: Sequence[Contender],
    sizes: Mapping[str, Sequence[int]],
    measure_heat: Callable[[list[Contender]], list[Measured]],
) -> tuple[list[Measured], list[room.Skipped]]:
    """In the given order, but for baselines that do not fit even alone, or die for lack of room."""
    progress, free, everyone = track.progress, track.free, [*pipelines, *baselines]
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
