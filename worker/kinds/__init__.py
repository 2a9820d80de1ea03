"""What a job does. Two kinds fill the library, one tries a bundle, and the rest are operations."""

from partitioner.errors import StagecutError
from worker import linking
from worker.context import Context, Outcome
from worker.kinds import importing, operation, read_data, trying


def run(context: Context) -> Outcome:
    others = {"import": importing.run, "read_data": read_data.run, "try": trying.run}
    try:
        outcome = others.get(context.job.kind, operation.run)(context)
    except StagecutError:
        # A file that changed under the job is the likelier cause.
        linking.require_untouched(context.read_parts)
        raise
    linking.require_untouched(context.read_parts)
    return outcome
