import partitioner
from worker.context import Context, Outcome


def profile(context: Context) -> Outcome:
    params = dict(context.job.params)
    names = params.pop("targets")
    return Outcome(partitioner.profile(context.model(), names, progress=context.progress, **params))


def auto_split(context: Context) -> Outcome:
    params = dict(context.job.params)
    params["targets"] = [partitioner.CustomTarget(**settings) for settings in params["targets"]]
    return Outcome(
        partitioner.auto_split(context.model(), progress=context.progress, **params).report
    )


def offload(context: Context) -> Outcome:
    params = dict(context.job.params)
    for key in params.keys() & {"accelerator", "fallback"}:
        params[key] = partitioner.CustomTarget(**params[key])
    return Outcome(partitioner.offload(context.model(), progress=context.progress, **params).report)
