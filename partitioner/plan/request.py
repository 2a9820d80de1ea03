"""What a search is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from partitioner.plan.costs import Codings, CostModel
from partitioner.plan.machine import Machine
from partitioner.plan.search.problem import Lineup
from partitioner.plan.sending import Coding, codable
from partitioner.plan.target import CustomTarget
from partitioner.spec import invalid

# The most that is given for better cuts. Estimates are seldom closer than this.
MARGIN = 0.1


@dataclass(frozen=True)
class Request:
    """`targets` has one for each stage. For latency, some may go unused.

    `pinned` are the node groups that fixed cuts leave, first to last. With `counts`, the targets
    are machines to choose from: so many of them get a stage each, in any order. With a
    `coding`, cuts are priced as if every split travelled so. For better cuts, a plan may take
    `margin` longer than the fastest.
    """

    costs: CostModel
    targets: Sequence[CustomTarget]
    for_latency: bool = False
    keep_tied: bool = False
    pinned: Sequence[Sequence[str]] = ()
    counts: range | None = None
    coding: Coding | None = None
    margin: float = MARGIN

    def __post_init__(self) -> None:
        if not 0 <= self.margin <= 1:
            raise invalid(f"`margin` must be from 0 to 1, not {self.margin}.")

    @property
    def codings(self) -> Codings:
        return dict.fromkeys(codable(self.costs.graph), self.coding) if self.coding else {}

    @property
    def fewest_stages(self) -> int:
        return self.counts[0] if self.counts else 1 if self.for_latency else len(self.targets)

    @property
    def shares_machines(self) -> bool:
        """The search then gives each stage an even share, which need not be the best."""
        return max(self.costs.hosts.sharing(self.targets)) > 1

    def machine(self, target: CustomTarget) -> Machine:
        sharing = sum(other.machine_name == target.machine_name for other in self.targets)
        return self.costs.hosts.priced(target, sharing)

    def lineup(self, slots: Sequence[Sequence[int]]) -> Lineup:
        if self.counts:
            return Lineup.choosing(slots, self.counts)
        return Lineup.in_order(slots, optional=self.for_latency)
