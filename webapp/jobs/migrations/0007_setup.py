from functools import lru_cache
from typing import Any

from django.db import migrations, models

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.training import checkpoints
from webapp.jobs.setup import stages_to_keep
from webapp.library.models import Model, ModelState
from webapp.storage import checkpoint_folder


@lru_cache(maxsize=1)
def _graph(digest: str | None) -> Graph | None:
    try:
        return Model(state=ModelState.READY, graph_file=digest).graph if digest else None
    except (OSError, ValueError, StagecutError):
        return None


def remember_plans(apps: Any, _: Any) -> None:
    jobs = apps.get_model("jobs", "Job").objects
    planned = jobs.filter(plan_document__isnull=False).order_by("model_id")
    for pk, kind, name, digest in planned.values_list(
        "pk", "kind", "plan__name", "model__graph_file"
    ):
        document = jobs.values_list("plan_document", flat=True).get(pk=pk)
        try:
            stages = stages_to_keep(kind, document, _graph(digest))
        except StagecutError:
            stages = []  # a plan for a runtime that is gone must not hold up the upgrade
        jobs.filter(pk=pk).update(plan_name=name or "", stages=stages)


def remember_earlier_histories(apps: Any, _: Any) -> None:
    jobs = apps.get_model("jobs", "Job").objects
    for pk, earlier in jobs.exclude(resumes=None).values_list("pk", "resumes"):
        jobs.filter(pk=pk).update(earlier_history=checkpoints.history(checkpoint_folder(earlier)))


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0006_segments"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="plan_name",
            field=models.CharField(blank=True, max_length=200),
        ),
        migrations.AddField(
            model_name="job",
            name="stages",
            field=models.JSONField(default=list, help_text="Its plan in brief, with named cuts."),
        ),
        migrations.AddField(
            model_name="job",
            name="samples_name",
            field=models.CharField(
                blank=True,
                help_text="Of its model's own samples, if it ran on them.",
                max_length=200,
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="earlier_history",
            field=models.JSONField(help_text="Up to the checkpoint that it resumes.", null=True),
        ),
        migrations.RunPython(remember_plans, migrations.RunPython.noop),
        migrations.RunPython(remember_earlier_histories, migrations.RunPython.noop),
    ]
