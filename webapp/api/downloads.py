"""What all downloads share."""

from typing import Any

from django.utils.text import slugify
from rest_framework.negotiation import DefaultContentNegotiation


class AnyAccept(DefaultContentNegotiation):
    """A download has its own type, whatever the client accepts. Its errors are JSON."""

    def select_renderer(self, request: Any, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


def safe_stem(name: str, otherwise: str) -> str:
    """A user's name for something, as a file name that any system and any shell takes."""
    spaced = name.replace(".", "-").replace("/", "-").replace("\\", "-")
    return slugify(spaced, allow_unicode=True)[:60] or otherwise
