"""`stagecut cuts`."""

from partitioner.cli.options import options_of, take
from partitioner.cli.plans import PlanChoice
from partitioner.execution.model import Model
from partitioner.operations import cuts
from partitioner.plan.plan import Plan
from partitioner.plan.trade import with_a_split
from partitioner.progress import Progress
from partitioner.spec import Options

OPTIONS = [*options_of(PlanChoice), *options_of(cuts.Spec)]


def compare(model: Model, values: Options, progress: Progress) -> cuts.Result:
    choice = PlanChoice(**take(PlanChoice, values))
    spec = cuts.Spec(model=model, progress=progress, **take(cuts.Spec, values))
    model.graph.require_runnable()
    if choice.ways:
        purpose = spec.model_dump(include={"batch_size", "training", "context", "streams"})
        plan = choice.make(model, progress, **purpose)[0]
    else:
        plan = with_a_split(model.graph, Plan.from_markers(model))
        plan = choice.with_transfers(plan.with_targets(model, choice.targets))
    return cuts.run(spec.model_copy(update={"plan": plan}))
