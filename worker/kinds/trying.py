"""Runs a partition's bundle on a user's sample, beside the unsplit model."""

from django.conf import settings

from partitioner.data.file import READING_OPTIONS, DataFile
from partitioner.errors import StagecutError
from partitioner.operations import predict
from webapp.jobs import submitting
from webapp.jobs.models import TRIED_NAME
from webapp.library.reading import has_changed_since
from worker import artifacts
from worker.context import Context, Outcome

_MOST_SAMPLES = 100
_NO_OPTIONS = (
    "Trying a partition takes no such option, so change the file, or download the stages and give "
    "the option to `stagecut run`."
)


def run(context: Context) -> Outcome:
    job, progress, folder = context.job, context.progress, context.folder / "bundle"
    bundle = submitting.require_bundle(submitting.partition_of(job))
    artifacts.unpack(bundle, folder)
    file = context.attached(TRIED_NAME)
    if file is None and "text" not in job.params:
        raise StagecutError("file_gone", "The job's file has been cleaned up. Send it again.")
    if job.model is None:
        progress.notice("The model was deleted, so only the stages answer.")
    elif has_changed_since(bundle.job):
        progress.notice(
            "The model has been read again since it was split, and is run as it is now."
        )
    spec = predict.Spec(
        bundle=folder,
        inputs=file and DataFile(file, name=job.params["file"]),
        text=job.params.get("text", ()),
        top=job.params["top"],
        limit=_MOST_SAMPLES,
        unsplit=job.model and context.model(),
        modules=settings.CUSTOM_MODULES,
        progress=progress,
    )
    try:
        return Outcome(predict.answer(spec, is_timed=True))
    except StagecutError as error:
        if not any(f"`{name}" in error.detail for name in READING_OPTIONS):
            raise
        raise StagecutError(error.code, f"{error.detail} {_NO_OPTIONS}", error.data) from None
