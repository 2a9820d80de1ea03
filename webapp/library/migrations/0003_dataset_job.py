import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0002_attempts_and_data_files"),
        ("library", "0002_reading_options"),
    ]

    operations = [
        migrations.AddField(
            model_name="dataset",
            name="job",
            field=models.ForeignKey(
                help_text="Its latest reading.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="jobs.job",
            ),
        ),
        migrations.AlterField(
            model_name="dataset",
            name="facts",
            field=models.JSONField(default=dict, help_text="Empty until it has been read."),
        ),
    ]
