"""Brings the database to this version's schema."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.loader import MigrationLoader
from filelock import FileLock

from partitioner.errors import StagecutError, summarise


@contextmanager
def migrated() -> Iterator[None]:
    """Processes that start together take turns, through the block too."""
    with FileLock(settings.DATA_DIR / "migrate.lock"):
        try:
            loader = MigrationLoader(connection)
        except OperationalError as error:
            raise StagecutError(
                "database_unavailable",
                f"The database cannot be opened: {summarise(error)}. Check DATABASE_URL and that "
                "its server runs.",
            ) from None
        unknown = loader.applied_migrations.keys() - loader.disk_migrations.keys()
        if any(app in loader.migrated_apps for app, _ in unknown):
            raise StagecutError(
                "unsupported_version",
                "The database was upgraded by a later Stagecut. Install that version, or restore "
                "a backup.",
            )
        call_command("migrate", verbosity=0, interactive=False)
        yield
