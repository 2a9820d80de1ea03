"""Training schedules as data: for each stage, a list of (action, micro-batch).

    GPipe    stage 1  F1 F2 F3 F4 F5 F6 .. .. B1 B2 B3 B4 B5 B6
             stage 2  .. F1 F2 F3 F4 F5 F6 B1 B2 B3 B4 B5 B6 ..

    1F1B     stage 1  F1 F2 F3 F4 B1 F5 B2 F6 B3 B4 .. B5 .. B6
             stage 2  .. F1 B1 F2 B2 F3 B3 F4 B4 F5 B5 F6 B6 ..

1F1B holds the activations of fewer micro-batches at once. In both, a stage sends its inputs'
gradients before it computes its weights', and puts off the last of these until the pipeline drains.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection
from itertools import accumulate
from typing import Literal, NamedTuple

from partitioner.errors import StagecutError

# In 1F1B, the forward passes that a stage makes beyond those that fill the pipeline. They use the
# wait for the first gradient. And without work in hand, each late message would stall all stages.
RUN_AHEAD = 2


class Work(NamedTuple):
    action: Literal["forward", "backward"]
    micro_batch: int

    def __str__(self) -> str:
        return f"{self.action[0].upper()}{self.micro_batch + 1}"


Schedule = list[list[Work]]
Edges = Collection[tuple[int, int]]


def _after_warm_up(warm_up: int, count: int) -> list[Work]:
    order = [Work("forward", index) for index in range(min(warm_up, count))]
    for index in range(count):
        if index + warm_up < count:
            order.append(Work("forward", index + warm_up))
        order.append(Work("backward", index))
    return order


def gpipe(stages: int, micro_batches: int) -> Schedule:
    return [_after_warm_up(micro_batches, micro_batches) for _ in range(stages)]


def one_forward_one_backward(stages: int, micro_batches: int) -> Schedule:
    warm_ups = [following + RUN_AHEAD if following else 0 for following in reversed(range(stages))]
    return [_after_warm_up(warm_up, micro_batches) for warm_up in warm_ups]


SCHEDULES: dict[str, Callable[[int, int], Schedule]] = {
    "1f1b": one_forward_one_backward,
    "gpipe": gpipe,
}


def put_off(stage: int, micro_batches: int) -> range:
    """The micro-batches whose weight gradients wait until the stage has no other work."""
    return range(micro_batches)[-(stage + 1 + RUN_AHEAD) :]


def most_in_flight(order: list[Work]) -> int:
    """How many micro-batches a stage holds between their forward and backward passes."""
    return max(accumulate(1 if work.action == "forward" else -1 for work in order), default=0)


def dry_run(schedule: Schedule, forward: Edges, backward: Edges, capacity: int) -> None:
    """Play a schedule on channels of this capacity, and raise if it would ever stand still.

    An edge is (sender, receiver). As in the stage loop, a piece of work first receives and then
    sends, and either half may block.
    """
    edges = {"forward": forward, "backward": backward}
    queues: dict[tuple[str, int, int], deque[int]] = defaultdict(deque)
    halves = [0] * len(schedule)

    def advance(stage: int) -> bool:
        position, sending = divmod(halves[stage], 2)
        if position == len(schedule[stage]):
            return False
        action, number = schedule[stage][position]
        side = 0 if sending else 1
        adjacent = [queues[action, *edge] for edge in edges[action] if edge[side] == stage]
        if sending and all(len(queue) < capacity for queue in adjacent):
            for queue in adjacent:
                queue.append(number)
        elif not sending and all(queue and queue[0] == number for queue in adjacent):
            for queue in adjacent:
                queue.popleft()
        else:
            return False
        halves[stage] += 1
        return True

    while any([advance(stage) for stage in range(len(schedule))]):  # noqa: C419  (every stage moves)
        pass
    if any(done < 2 * len(order) for done, order in zip(halves, schedule, strict=True)):
        lines = ["The schedule deadlocks at the marked steps."]
        for stage, order in enumerate(schedule):
            steps = (f"[{w}]" if n == halves[stage] // 2 else str(w) for n, w in enumerate(order))
            lines.append(f"stage {stage + 1}: {' '.join(steps)}")
        raise StagecutError("deadlock", "\n".join(lines))
