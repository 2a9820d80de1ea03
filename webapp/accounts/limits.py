"""How much each user may store, queue and serve."""

from django.conf import settings
from django.db.models import Sum

from partitioner.errors import StagecutError
from partitioner.wording import plural
from webapp.accounts.models import Allowance
from webapp.deployments.models import Deployment
from webapp.jobs.models import Artifact, Job, JobState
from webapp.library.models import Dataset, Model, Part, Upload


def storage_limit(user_id: int | None) -> int:
    limit = Allowance.objects.filter(user=user_id).values_list("storage_bytes", flat=True).first()
    return int(settings.STORAGE_LIMIT_BYTES if limit is None else limit)


def queue_limit(user_id: int | None) -> int:
    limit = Allowance.objects.filter(user=user_id).values_list("queued_jobs", flat=True).first()
    return int(settings.QUEUE_LIMIT if limit is None else limit)


def deployment_limit(user_id: int | None) -> int:
    limit = Allowance.objects.filter(user=user_id).values_list("deployments", flat=True).first()
    return int(settings.DEPLOYMENT_LIMIT if limit is None else limit)


def storage_used(user_id: int | None) -> int:
    """Equal files of models count once, and those in the server's folders not at all."""
    parts = Part.objects.filter(model__owner=user_id).exclude(sha256="")
    kept = (
        parts.order_by().values("sha256", "size").distinct(),
        Upload.objects.filter(owner=user_id),
        Model.objects.filter(owner=user_id),
        Dataset.objects.filter(owner=user_id),
        Artifact.objects.filter(job__owner=user_id),
    )
    return sum(rows.aggregate(total=Sum("size"))["total"] or 0 for rows in kept)


def require_storage(user_id: int | None, more: int = 0) -> None:
    used, limit = storage_used(user_id), storage_limit(user_id)
    if used + more > limit:
        raise StagecutError(
            "storage_limit",
            f"That would take your files to {(used + more) / 1e6:,.1f} MB, and you may keep "
            f"{limit / 1e6:,.1f} MB. Delete models, data sets or jobs, or ask an administrator.",
        )


def require_queue_room(user_id: int | None) -> None:
    limit = queue_limit(user_id)
    if Job.objects.filter(owner=user_id, state=JobState.QUEUED).count() >= limit:
        raise StagecutError(
            "queue_limit",
            f"You may have {limit} jobs in the queue. Wait for one to start, or cancel one.",
        )


def require_deployment_room(user_id: int | None) -> None:
    limit = deployment_limit(user_id)
    if Deployment.objects.filter(owner=user_id).active().count() >= limit:
        raise StagecutError(
            "deployment_limit",
            f"You may run {plural(limit, 'deployment')} at a time. Stop or delete one, or ask an "
            "administrator.",
        )
