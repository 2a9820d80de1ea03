"""What a job that is resumed or run again does not share with the first, or with today's pages."""

from collections.abc import Iterator

from webapp.jobs import data_files
from webapp.jobs.models import Job
from webapp.library.reading import has_changed_since, is_being_read


def notices(job: Job, again: Job) -> Iterator[str]:
    first = f"job {job.pk}"
    if job.kind in ("import", "read_data"):
        if again.params != data_files.params_today(job):
            yield f"It is read with its options of today, and not with those of {first}."
        return
    if has_changed_since(job):
        yield f"The model has other input shapes or weights than in {first}."
    elif job.model and is_being_read(job.model):
        yield (
            "The model was being read again, so it may have other input shapes or weights than "
            f"in {first}."
        )
    if job.plan_changed:
        yield f"The plan has changed since {first}. This job runs it as it was then."
    if job.data_options and job.data_options != data_files.options_now(again.params):
        yield f"A data set's options have changed since {first}. This job keeps the old ones."
