from collections.abc import Callable
from typing import Any

import partitioner
from partitioner.training import checkpoints
from webapp.storage import checkpoint_folder
from worker.context import Context, Outcome
from worker.kinds.publishing import with_new_model


def train(context: Context) -> Outcome:
    return _run(context, partitioner.train)


def federate(context: Context) -> Outcome:
    return _run(context, partitioner.federate)


def _run(context: Context, learn: Callable[..., dict[str, Any]]) -> Outcome:
    job, progress, model = context.job, context.progress, context.model()
    params, saves = dict(job.params), checkpoint_folder(job.pk)
    data = params.pop("data", None)
    out = context.folder / "trained.keras"
    with progress.span(0, 0.97):
        result = learn(
            model,
            context.plan(),
            # As the job recorded them: a checkpoint belongs to one reading.
            data and context.dataset(data, options=params),
            out,
            checkpoint_dir=saves,
            # An attempt after a lost worker goes on where that one stopped.
            resume=checkpoints.exists(saves),
            progress=progress,
            **params,
        )
    with progress.span(0.97, 1):
        return with_new_model(context, result, out, "trained", lambda: checkpoints.remove(saves))
