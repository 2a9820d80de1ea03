from typing_extensions import TypedDict

from partitioner.data.reading import read_file
from partitioner.data.table import Needs
from webapp.library.models import Dataset, option_fields
from worker.context import Context, Outcome


class DataReading(TypedDict):
    dataset: int
    notes: list[str]


Result = DataReading


def run(context: Context) -> Outcome:
    job = context.job
    file = context.upload(job.params["data"], options=job.params)
    context.progress.update(0, "Reading the data")
    facts = read_file(file, context.folder, Needs(), context.progress).to_dict()

    def publish() -> None:
        Dataset.objects.filter(job=job).update(facts=facts, **option_fields(job.params))

    return Outcome(Result(dataset=job.params["data"], notes=facts["notes"]), on_success=publish)
