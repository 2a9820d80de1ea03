"""Frees the disk of old results, and of files that nothing names."""

import shutil
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.utils import timezone

from partitioner.execution.reuse import upkeep
from webapp import storage
from webapp.deployments.models import Deployment
from webapp.jobs import broker
from webapp.jobs.models import Artifact, Job, Segment
from webapp.library.cleanup import FILE_FIELDS
from webapp.library.models import Model, Upload

# A file is stored a moment before the row that names it.
_GRACE_SECONDS = 3600


def prune(days: float, dry_run: bool) -> dict[str, int]:
    """Jobs keep their results and logs. Their downloads and checkpoints go, unless deployed."""
    old = Job.objects.filter(finished_at__lt=timezone.now() - timedelta(days=days))
    expired = Artifact.objects.filter(job__in=old, job__deployments=None)
    going = {Artifact: expired, Segment: Segment.objects.filter(artifact__in=expired)}
    named: set[str] = set()
    for label, fields in FILE_FIELDS.items():
        rows = apps.get_model(label).objects.all()
        kept = rows.exclude(pk__in=going.get(rows.model, ()))
        named.update(digest for row in kept.values_list(*fields) for digest in row)
    released = {
        digest for rows in going.values() for digest in rows.values_list("sha256", flat=True)
    }
    files = [
        path
        for path in Path(settings.MEDIA_ROOT).glob("*/*")
        if path.name not in named and (path.name in released or _is_settled(path))
    ]
    doomed = [*files, *_leftovers(set(old.values_list("pk", flat=True)))]
    sizes = [f.lstat().st_size for path in doomed for f in (path, *path.rglob("*")) if f.is_file()]
    report = {"artifacts": expired.count(), "files": len(sizes), "bytes": sum(sizes)}
    if not dry_run:
        expired.delete()
        for path in doomed:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        broker.forget_delivered()
        # A worker may have been killed before it noticed that its job's model was deleted.
        for holder in upkeep.holders():
            if not Model.objects.filter(pk=holder.model, owner=holder.account).exists():
                upkeep.forget(holder)
    return report


def _leftovers(old: set[int]) -> Iterator[Path]:
    active = Job.objects.unfinished().values_list("pk", flat=True)
    wanted = set(Job.objects.values_list("pk", flat=True)) - old
    needed = {storage.checkpoint_folder(pk) for pk in wanted}
    needed |= {storage.scratch_folder(pk) for pk in active}
    served = Deployment.objects.active().values_list("pk", "attempt")
    needed |= {storage.serving_folder(*each) for each in served}
    yield from (path for path in settings.DATA_DIR.glob("checkpoints/*") if path not in needed)
    needed |= {upload.file for upload in Upload.objects.only("key")}
    for folder in (settings.DATA_DIR / "tmp", storage.upload_folder()):
        yield from (path for path in folder.glob("*") if path not in needed and _is_settled(path))


def _is_settled(path: Path) -> bool:
    return time.time() - path.lstat().st_mtime > _GRACE_SECONDS
