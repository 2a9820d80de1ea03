"""Verifying a model that has state, over calls in a row. Each side carries its own."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from partitioner.execution.bundle.state import describe_state
from partitioner.execution.bundle.trials import Trial
from partitioner.graph.fitting import describe_inputs
from partitioner.graph.graph import Graph
from partitioner.runtime.feeding import count_rows, take_rows
from partitioner.runtime.state import zeros

CALLS = 6


def stream_of(graph: Graph, trials: Sequence[Trial]) -> list[Trial]:
    """The rows of the trials are its frames, over again if they are few. It starts from zeros."""
    ports, frames = describe_inputs(graph), []
    for trial in trials:
        rows = range(0 if graph.fixed_batch else min(CALLS, count_rows(ports, trial.feeds)))
        frames += [take_rows(ports, trial.feeds, [row]) for row in rows] or [trial.feeds]
    size = count_rows(ports, frames[0])
    start = {
        entry["input"]: zeros(entry, graph.tensors[entry["input"]].dtype, size)
        for entry in describe_state(graph)
    }
    pairs = tuple((state.input, state.output) for state in graph.state)
    return [
        replace(
            trials[0],
            feeds=frame | start,
            path=trials[0].path.with_name(f"call_{number}.npz"),
            optional=True,
            carries=pairs if number else (),
        )
        for number, frame in enumerate(islice(cycle(frames), CALLS))
    ]
