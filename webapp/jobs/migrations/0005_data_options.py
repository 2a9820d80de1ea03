from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0004_reading"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="data_options",
            field=models.JSONField(default=dict, help_text="How each is read, by parameter."),
        ),
    ]
