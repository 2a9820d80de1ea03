from typing import Any

from django.db import migrations, models

from partitioner.training import checkpoints
from webapp.storage import checkpoint_folder


def remember_data_files(apps: Any, _: Any) -> None:
    datasets = apps.get_model("library", "Dataset").objects.values_list("pk", "name", "file")
    files = {pk: {"name": name, "sha256": digest} for pk, name, digest in datasets}
    jobs = apps.get_model("jobs", "Job").objects
    for pk, params in jobs.values_list("pk", "params"):
        named = [params.get(key) for key in ("data", "inputs", "calibration")]
        if used := {str(own): files[own] for own in named if own in files}:
            jobs.filter(pk=pk).update(data_files=used)


def hand_over_checkpoints(apps: Any, _: Any) -> None:
    """In version 0.1.0, a resumed job took its checkpoint only when it started."""
    unfinished = apps.get_model("jobs", "Job").objects.filter(finished_at=None)
    for pk, earlier in unfinished.exclude(resumes=None).values_list("pk", "resumes"):
        source, target = checkpoint_folder(earlier), checkpoint_folder(pk)
        if checkpoints.exists(source) and not target.exists():
            checkpoints.copy(source, target)


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="data_files",
            field=models.JSONField(default=dict, help_text="Name and digest of data sets, by id."),
        ),
        migrations.AddField(
            model_name="job",
            name="lost_attempts",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="job",
            name="paused_seconds",
            field=models.FloatField(default=0, help_text="Between its attempts."),
        ),
        migrations.RunPython(remember_data_files, migrations.RunPython.noop),
        migrations.RunPython(hand_over_checkpoints, migrations.RunPython.noop),
    ]
