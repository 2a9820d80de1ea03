from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("plans", "0002_revision"),)

    operations = (
        migrations.AddField(
            model_name="savedtarget",
            name="machine_name",
            field=models.CharField(
                blank=True,
                help_text="A joined machine. It takes the place of link, slowdown and resource.",
                max_length=63,
            ),
        ),
    )
