from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0002_attempts_and_data_files"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="new_weights",
            field=models.CharField(
                blank=True, help_text="What its model gets if this import succeeds.", max_length=64
            ),
        ),
    ]
