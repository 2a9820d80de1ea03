import partitioner
from worker.context import Context, Outcome


def run(context: Context) -> Outcome:
    model, plan = context.model(), context.plan()
    return Outcome(
        partitioner.benchmark(model, plan, progress=context.progress, **context.job.params)
    )
