from django.apps import AppConfig

from webapp.library import cleanup


class LibraryConfig(AppConfig):
    name = "webapp.library"

    def ready(self) -> None:
        cleanup.connect()
