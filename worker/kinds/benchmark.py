import partitioner
from partitioner.pipeline.trace import write_trace
from worker.context import Context, Outcome


def run(context: Context) -> Outcome:
    model, plan, trace = context.model(), context.plan(), context.folder / "trace.json"
    result = partitioner.benchmark(model, plan, progress=context.progress, **context.job.params)
    write_trace(result, trace)
    return Outcome(result, {trace.name: trace})
