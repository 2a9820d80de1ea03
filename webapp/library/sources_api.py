"""Where models can come from, besides an upload."""

from pathlib import Path
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner import limits
from partitioner.formats import hub_names
from webapp.library import server_files


class Sources(serializers.Serializer[Any]):
    hub = serializers.BooleanField(help_text="Whether the Hugging Face Hub may be used.")
    server_folders = serializers.ListField(child=serializers.CharField())
    most_bytes = serializers.IntegerField(help_text="Of all the files of one model.")


class ServerFile(serializers.Serializer[Any]):
    name = serializers.CharField()
    path = serializers.CharField(source="__str__")
    size = serializers.SerializerMethodField(help_text="Null for a folder.")

    def get_size(self, path: Path) -> int | None:
        return path.stat().st_size if path.is_file() else None


class SourceViewSet(viewsets.GenericViewSet[Any]):
    filter_backends = ()
    serializer_class = ServerFile

    @extend_schema(responses=Sources)
    def offered(self, request: Request) -> Response:
        """What this server imports from, and how large a model may be."""
        folders, most = list(map(str, server_files.roots())), limits.most_model_bytes()
        return Response(
            {"hub": hub_names.is_enabled(), "server_folders": folders, "most_bytes": most}
        )

    @extend_schema(parameters=[OpenApiParameter("path", required=True)])
    def list(self, request: Request) -> Response:
        """What lies in one of the server's folders for models."""
        path = server_files.find(request.query_params.get("path", ""))
        page = self.paginate_queryset(server_files.entries(path) if path.is_dir() else [path])
        return self.get_paginated_response(ServerFile(page, many=True).data)
