"""What goes with a user, and how it goes."""

from datetime import datetime

from django.contrib.auth.models import User
from django.db import transaction

from partitioner.wording import plural
from webapp.accounts import limits
from webapp.accounts.models import Token
from webapp.deployments.models import Deployment
from webapp.jobs import lifecycle, submitting
from webapp.jobs.models import Job
from webapp.library.models import Dataset, Model
from webapp.ownership import Owned
from webapp.plans.models import SavedPlan, SavedTarget

NOUNS: dict[type[Owned], str] = {
    Model: "model",
    SavedPlan: "plan",
    Dataset: "data set",
    SavedTarget: "target",
    Job: "job",
    Deployment: "deployment",
    Token: "token",
}


def count_owned(user: User) -> dict[type[Owned], int]:
    """Only the kinds of which the user has any."""
    counts = {kind: kind._default_manager.filter(owner=user).count() for kind in NOUNS}
    return {kind: count for kind, count in counts.items() if count}


def count_shares(users: list[User]) -> int:
    return Model.readers.through.objects.filter(model__owner__in=users).count()


def any_made_since(users: list[User], moment: datetime) -> bool:
    return any(
        kind._default_manager.filter(owner__in=users, created_at__gt=moment).exists()
        for kind in NOUNS
    )


def summarise(user: User) -> list[str]:
    lines = {kind: plural(count, NOUNS[kind]) for kind, count in count_owned(user).items()}
    if shared := Model.objects.filter(owner=user).exclude(readers=None).count():
        lines[Model] += f", of which {shared} shared with others"
    if Job in lines:
        lines[Job] += ", with logs, downloads and checkpoints"
    if unfinished := Job.objects.filter(owner=user).unfinished().count():
        lines[Job] += f"; {unfinished} queued or running will be stopped"
    summary = list(lines.values())
    if size := limits.storage_used(user.pk):
        summary.append(f"{size / 1e6:,.1f} MB of files")
    return summary or ["No models, data sets, targets, jobs or tokens"]


@transaction.atomic
def delete_user(user: User) -> None:
    # The lock holds back new jobs, and cancelling holds back the running ones' new events. Either
    # would refer to a row that is about to go.
    submitting.take_turn(user.pk)
    for job in Job.objects.filter(owner=user).unfinished():
        lifecycle.cancel(job)
    user.delete()
