from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0003_new_weights"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="input_shapes",
            field=models.JSONField(
                default=dict, help_text="Those given to its model, when it ran."
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="reading",
            field=models.CharField(
                blank=True, help_text="Its model's, when it ran.", max_length=16
            ),
        ),
    ]
