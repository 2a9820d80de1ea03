"""What a job does. Two kinds fill the library, two use a bundle, and the rest are operations."""

from partitioner.errors import StagecutError
from worker import linking
from worker.context import Context, Outcome
from worker.kinds import generating, importing, operation, read_data, trying

_OTHERS = {
    "import": importing.run,
    "read_data": read_data.run,
    "try": trying.run,
    "generate": generating.run,
}


def run(context: Context) -> Outcome:
    try:
        outcome = _OTHERS.get(context.job.kind, operation.run)(context)
    except StagecutError:
        # A file that changed under the job is the likelier cause.
        linking.require_untouched(context.read_parts)
        raise
    linking.require_untouched(context.read_parts)
    return outcome
