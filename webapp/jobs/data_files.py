"""A job remembers its data sets by content, so a file that is uploaded again still serves it."""

from partitioner.errors import StagecutError
from partitioner.spec import Options
from webapp.jobs.models import DATA_PARAMS, Job
from webapp.library.models import Dataset


def _uploads(params: Options) -> dict[str, int]:
    return {key: params[key] for key in DATA_PARAMS if isinstance(params.get(key), int)}


def named_in(params: Options) -> dict[str, dict[str, str]]:
    datasets = Dataset.objects.filter(pk__in=_uploads(params).values())
    return {str(row.pk): {"name": row.name, "sha256": row.file} for row in datasets}


def options_now(params: Options) -> dict[str, Options]:
    """A job keeps these, so that changing a data set's options later does not change it."""
    uploads = _uploads(params)
    datasets = Dataset.objects.in_bulk(uploads.values())
    return {key: datasets[pk].reading_options for key, pk in uploads.items() if pk in datasets}


def params_today(job: Job) -> Options:
    """Its parameters, where a deleted data set gives way to the latest upload of the same file."""
    return {**job.params, **{key: _find(job, pk) for key, pk in _uploads(job.params).items()}}


def _find(job: Job, pk: int) -> int:
    uploads = Dataset.objects.filter(owner=job.owner_id)
    if uploads.filter(pk=pk).exists():
        return pk
    remembered = job.data_files.get(str(pk))
    if remembered is None:
        raise StagecutError("dataset_deleted", "The job's data set was deleted. Start a new job.")
    same = uploads.filter(file=remembered["sha256"]).first()
    if same is None:
        raise StagecutError(
            "dataset_deleted",
            f"The job's data set '{remembered['name']}' was deleted. Upload the same file, and "
            "then try again.",
        )
    return int(same.pk)
