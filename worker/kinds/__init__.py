"""What a job does. Two kinds fill the library, and all others are operations."""

from worker.context import Context, Outcome
from worker.kinds import importing, operation, read_data


def run(context: Context) -> Outcome:
    readers = {"import": importing.run, "read_data": read_data.run}
    return readers.get(context.job.kind, operation.run)(context)
