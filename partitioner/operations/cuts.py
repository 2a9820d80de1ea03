"""Compare the cuts that one split of a plan could take."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, SkipValidation

from partitioner.operations.base import BatchSize, Conversations, Purpose, Sampled, Target
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.plan import Plan
from partitioner.plan.trade import CutComparison, compare_cuts, with_a_split
from partitioner.spec import ONE_OR_MORE, Flag, Role, option


class Spec(Sampled, Conversations):
    """Estimate every narrow cut between a device and a server, beside having no split.

    Give a --target for each. With a plan of more stages, --split chooses the one that moves.
    """

    plan: Annotated[Plan | None, SkipValidation, Role.PYTHON_ONLY] = Field(
        default=None, kw_only=False
    )
    targets: Annotated[Sequence[Target], ONE_OR_MORE, Role.PYTHON_ONLY] = ()
    split: Annotated[int, option("The split that moves", ge=1), Flag(metavar="N")] = 1
    batch_size: BatchSize = 1
    training: Purpose = False
    most: Annotated[
        int | None,
        option("Most cuts", "The most cuts to estimate. 150, or fewer for a large graph.", ge=1),
        Flag(metavar="N"),
    ] = None


Result = CutComparison


def run(spec: Spec) -> Result:
    """Estimate every narrow cut for one `split` of the plan, and both ways of leaving it out.

    Without a plan, the model's split markers are followed, or else it has two stages. `targets`
    replace the plan's: one for all stages, or one for each.
    """
    graph = spec.open()[0].graph
    spec.check_conversations(graph)
    graph.require_runnable()
    plan = with_a_split(graph, (spec.plan or Plan.from_markers(graph)).checked(graph))
    costs = CostModel(graph, spec.batch_size, spec.training)
    usage = Usage.of(graph, spec.context, spec.streams or spec.batch_size)
    return compare_cuts(costs, plan.with_targets(graph, spec.targets), spec.split, usage, spec.most)
