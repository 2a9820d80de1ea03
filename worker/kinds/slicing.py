import partitioner
from worker.context import Context, Outcome
from worker.kinds.publishing import with_new_model


def run(context: Context) -> Outcome:
    out, progress = context.folder / "sliced.keras", context.progress
    with progress.span(0, 0.8):
        result = partitioner.slice_layer(
            context.model(), out=out, progress=progress, **context.job.params
        )
    with progress.span(0.8, 1):
        return with_new_model(context, result, out, "sliced")
