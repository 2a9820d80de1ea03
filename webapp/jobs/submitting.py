"""The ways in which a job comes to be: new, resumed or run again."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, cast

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.shortcuts import get_object_or_404
from django.utils import timezone

from partitioner.data.file import given_options
from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import Manifest
from partitioner.formats import hub_names
from partitioner.operations.open_bundle import require_generation
from partitioner.spec import Options
from partitioner.training import checkpoints
from webapp.accounts import limits
from webapp.jobs import abilities, broker, data_files, differences, lifecycle
from webapp.jobs.models import BUNDLE_NAME, Artifact, Job, JobState, Worker
from webapp.jobs.setup import stages_to_keep
from webapp.library.models import Dataset, DatasetState, Model
from webapp.library.reading import is_being_read
from webapp.plans.models import SavedPlan
from webapp.storage import checkpoint_folder, size_of

# The kinds of job whose artifacts came with the request.
_WITH_FILES = ("import", "try")
# What a job that is resumed or run again hands on.
_INHERITED = ("plan", "plan_name", "plan_document", "stages", "data_options")


def take_turn(owner_id: int | None) -> None:
    """Until the transaction ends, nothing else of this user's is submitted or deleted."""
    User.objects.select_for_update(no_key=True).filter(pk=owner_id or 0).first()


@transaction.atomic
def submit(model: Model, kind: str, params: Options, trigger: str, **fields: Any) -> Job:
    take_turn(model.owner_id)
    limits.require_queue_room(model.owner_id)
    limits.require_storage(model.owner_id)
    needs = abilities.needed(kind, fields.get("plan_document"), params)
    if "data_options" not in fields:
        fields["data_options"] = data_files.options_now(params)
    return lifecycle.enqueue(
        needs=f",{','.join(needs)},",
        owner_id=model.owner_id,
        kind=kind,
        queue=broker.IMPORT_QUEUE if kind == "import" else broker.COMPUTE_QUEUE,
        trigger=trigger,
        model=model,
        model_name=model.name,
        params=params,
        data_files=data_files.named_in(params),
        **fields,
    )


def submit_plan(plan: SavedPlan, kind: str, params: Options, trigger: str, **fields: Any) -> Job:
    fields |= {"plan": plan, "plan_name": plan.name, "plan_document": plan.document}
    stages = stages_to_keep(kind, plan.document, plan.model.graph)
    return submit(plan.model, kind, params, trigger, stages=stages, **fields)


def import_graph(model: Model, name: str, trigger: str) -> Job:
    """For a further graph that an import has found. It stores no files, so no limit applies."""
    return lifecycle.enqueue(
        owner_id=model.owner_id,
        kind="import",
        queue=broker.IMPORT_QUEUE,
        trigger=trigger,
        model=model,
        model_name=model.name,
        params={"signature": name},
    )


def attach(job: Job, files: Mapping[str, str]) -> None:
    """Stored files that came with a job's request, as digests by name. They go with the job."""
    Artifact.objects.bulk_create(
        Artifact(job=job, name=name, sha256=digest, size=size_of(digest))
        for name, digest in files.items()
    )


def _attached(job: Job) -> dict[str, str]:
    return dict(job.artifacts.values_list("name", "sha256")) if job.kind in _WITH_FILES else {}


@transaction.atomic
def try_bundle(partition: Job, params: Options, files: Mapping[str, str], trigger: str) -> Job:
    """Someone waits for this, so it does not queue behind training."""
    partition = _in_turn(partition)
    fields = {"kind": "try", "queue": broker.IMPORT_QUEUE, "model": partition.model}
    job = _on_bundle(partition, params, trigger=trigger, **fields)
    attach(job, files)
    return job


@transaction.atomic
def generate(partition: Job, params: Options, trigger: str, **fields: Any) -> Job:
    """It names no model, so sharing one shows nobody its owner's conversations."""
    partition = _in_turn(partition)
    require_bundle(partition)
    require_generation(cast(Manifest, partition.result))
    fields |= {"kind": "generate", "queue": broker.CHAT_QUEUE, "worker": _keeper_of(partition)}
    return _on_bundle(partition, params, trigger=trigger, **fields)


def _keeper_of(partition: Job) -> str:
    """The name of the worker that is likely to have its bundle open, if any is."""
    lately = timezone.now() - timedelta(seconds=settings.OPEN_BUNDLE_SECONDS)
    replies = Job.objects.filter(owner=partition.owner_id, kind="generate", heartbeat_at__gt=lately)
    replies = replies.filter(params__partition=partition.pk)
    online = replies.filter(worker__in=Worker.online().values("name"))
    return online.values_list("worker", flat=True).first() or ""


def _on_bundle(partition: Job, params: Options, **fields: Any) -> Job:
    require_bundle(partition)
    limits.require_queue_room(partition.owner_id)
    needs = abilities.needed(partition.kind, partition.plan_document, {})
    return lifecycle.enqueue(
        needs=f",{','.join(needs)},",
        owner_id=partition.owner_id,
        model_name=partition.model_name,
        plan_name=partition.plan_name,
        stages=partition.stages,
        params={**params, "partition": partition.pk},
        **fields,
    )


def require_bundle(partition: Job | None) -> Artifact:
    bundle = partition and partition.artifacts.filter(name=BUNDLE_NAME).first()
    if not bundle:
        raise StagecutError(
            "wrong_state",
            "Only a partition that has succeeded, and still has its download, can be tried. "
            "Run a partition first.",
        )
    return bundle


def partition_of(job: Job) -> Job | None:
    """The one that a job tries, unless it is gone."""
    return Job.objects.filter(owner=job.owner_id, pk=job.params["partition"]).first()


@transaction.atomic
def read_dataset(dataset: Dataset, options: Options, trigger: str) -> Job:
    """The options become the data set's own once the job has read it with them.

    No limit applies, since a reading stores nothing and each data set has only one.
    """
    stop_reading(dataset)
    params = {"data": dataset.pk, **given_options(options)}
    job = lifecycle.enqueue(
        owner_id=dataset.owner_id,
        kind="read_data",
        queue=broker.DATA_QUEUE,
        trigger=trigger,
        model_name=dataset.name,
        params=params,
        data_files=data_files.named_in(params),
    )
    Dataset.objects.filter(pk=dataset.pk).update(job=job)
    return job


def stop_reading(dataset: Dataset) -> None:
    take_turn(dataset.owner_id)
    if earlier := get_object_or_404(Dataset, pk=dataset.pk).job:
        lifecycle.cancel(earlier)


def can_resume(job: Job) -> bool:
    stopped = job.state in (JobState.FAILED, JobState.CANCELLED)
    return stopped and job.model_id is not None and checkpoints.exists(checkpoint_folder(job.pk))


@transaction.atomic
def resume(job: Job, changes: Options, trigger: str) -> Job:
    """A new job that goes on from this one's last checkpoint."""
    job = _in_turn(job)
    if job.model is None or not can_resume(job):
        raise StagecutError(
            "no_checkpoint",
            "Only training that failed or was cancelled after a checkpoint can be resumed, "
            "while its model exists. Start a new job.",
        )
    if "rounds" in changes and job.kind != "federate":
        raise StagecutError("invalid_parameter", "Only a federated job has rounds. Give epochs.")
    params = {**data_files.params_today(job), **changes}
    earlier = checkpoints.history(checkpoint_folder(job.pk))
    resumed = _follow(job, job.model, params, trigger, resumes=job, earlier_history=earlier)
    # At once, since this job may be deleted while the new one waits.
    checkpoints.copy(checkpoint_folder(job.pk), checkpoint_folder(resumed.pk))
    return resumed


@transaction.atomic
def rerun(job: Job, trigger: str) -> Job:
    """A new job with this one's parameters, and its plan as it was then.

    Reading a model or data set again never undoes options that its owner has set since.
    """
    job = _in_turn(job)
    params = data_files.params_today(job)
    if job.kind == "read_data":
        dataset = Dataset.objects.get(pk=params["data"])
        if dataset.state == DatasetState.READING:
            raise StagecutError("wrong_state", "The data set is being read. Wait for that job.")
        options = params if dataset.job == job else vars(dataset)
        return _announced(job, read_dataset(dataset, options, trigger))
    if job.kind == "try":
        partition = require_bundle(partition_of(job)).job
        return try_bundle(partition, job.params, _attached(job), trigger)
    if job.kind == "generate":
        return generate(require_bundle(partition_of(job)).job, job.params, trigger)
    if job.model is None and "hub" in job.params:
        hub_names.require_enabled()
        job.model = Model.objects.create(owner=job.owner, name=job.model_name, hub=params["hub"])
    if job.model is None:
        raise StagecutError("wrong_state", "The job's model was deleted. Import it again.")
    if job.kind == "import":
        if is_being_read(job.model):
            raise StagecutError("wrong_state", "The model is being imported. Wait for that job.")
        if job.model.jobs.filter(kind="import", pk__gt=job.pk, state=JobState.SUCCEEDED).exists():
            params = job.model.options
    return _follow(job, job.model, params, trigger)


def _follow(job: Job, model: Model, params: Options, trigger: str, **fields: Any) -> Job:
    same = {name: getattr(job, name) for name in _INHERITED}
    again = submit(model, job.kind, params, trigger, **same, **fields)
    attach(again, _attached(job) if params == job.params else {})
    return _announced(job, again)


def _announced(job: Job, again: Job) -> Job:
    for message in differences.notices(job, again):
        lifecycle.report(again, "notice", {"message": message})
    return again


def _in_turn(job: Job) -> Job:
    """The job as it is once no deletion can interfere."""
    take_turn(job.owner_id)
    current: Job = get_object_or_404(Job, pk=job.pk)
    return current
