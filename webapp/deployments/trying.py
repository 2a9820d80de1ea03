"""Lets a page post a file of any type to a deployment's `try`."""

from typing import Any

from rest_framework.parsers import BaseParser

from webapp.deployments.api import DeploymentViewSet


class _Unread(BaseParser):
    """Checking a session's CSRF token parses the body, which must reach the front as it is."""

    media_type = "*/*"

    def parse(self, stream: Any, media_type: Any = None, parser_context: Any = None) -> Any:
        return {}


class TriedDeploymentViewSet(DeploymentViewSet):
    def get_parsers(self) -> list[BaseParser]:
        return [_Unread()] if self.action_map.get("post") == "try_it" else super().get_parsers()
