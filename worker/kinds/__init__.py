"""What a job does. Two kinds fill the library, one tries a bundle, and the rest are operations."""

from worker.context import Context, Outcome
from worker.kinds import importing, operation, read_data, trying


def run(context: Context) -> Outcome:
    others = {"import": importing.run, "read_data": read_data.run, "try": trying.run}
    return others.get(context.job.kind, operation.run)(context)
