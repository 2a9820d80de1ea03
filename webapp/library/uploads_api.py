"""Uploads that resume: tus 1.0, with its extensions creation, expiration and termination."""

import io
from base64 import b64decode, b64encode
from typing import Any

from django.db import transaction
from django.urls import reverse
from django.utils.http import http_date
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.exceptions import UnsupportedMediaType
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner import limits
from partitioner.errors import StagecutError
from webapp.api.owned import OwnedViewSet
from webapp.api.text import require_storable
from webapp.jobs.submitting import take_turn
from webapp.library import paths, uploads
from webapp.library.models import Upload

_VERSION, _PIECE = "1.0.0", "application/offset+octet-stream"
_MOST_METADATA = 8000


class UploadSerializer(serializers.ModelSerializer[Upload]):
    offset = serializers.IntegerField(help_text="The bytes that have arrived.")
    expires_at = serializers.DateTimeField()
    metadata = serializers.DictField(child=serializers.CharField())

    class Meta:
        model = Upload
        fields = ("id", "path", "size", "offset", "metadata", "expires_at")


def _header(name: str, kind: type, description: str) -> OpenApiParameter:
    return OpenApiParameter(name, kind, OpenApiParameter.HEADER, True, description)


class UploadViewSet(OwnedViewSet):
    """Files of models that are on their way, or have arrived and are not imported."""

    queryset = Upload.objects.all()
    serializer_class = UploadSerializer
    filter_backends = ()

    def filter_queryset(self, queryset: Any) -> Any:
        return queryset.filter(part=None) if self.action == "list" else queryset

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if request.headers.get("Tus-Resumable", _VERSION) != _VERSION:
            raise StagecutError("unsupported_protocol", f"Use version {_VERSION} of tus.")

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        self.headers |= {
            "Tus-Resumable": _VERSION,
            "Tus-Version": _VERSION,
            "Tus-Extension": "creation,expiration,termination",
            "Tus-Max-Size": str(limits.most_model_bytes()),
            "Cache-Control": "no-store",
        }
        return super().finalize_response(request, response, *args, **kwargs)

    def options(self, request: Any, *args: Any, **kwargs: Any) -> Response:
        return Response(status=204)

    @extend_schema(
        request=None,
        responses={201: UploadSerializer},
        parameters=[
            _header("Upload-Length", int, "The file's size in bytes."),
            _header("Upload-Metadata", str, "'filename', a space, and its path in Base64."),
        ],
    )
    def create(self, request: Request) -> Response:
        """Begin an upload, if the limits and the disk have room for all of it."""
        size, metadata = _number(request, "Upload-Length"), _metadata(request)
        path = paths.clean(metadata.get("filename", "model"))
        upload = uploads.begin(request.user.pk, path, size, metadata)
        location = request.build_absolute_uri(reverse("upload-detail", args=[upload.pk]))
        headers = {**_standing(upload), "Location": location}
        return Response(UploadSerializer(upload).data, 201, headers=headers)

    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """How far it has come. HEAD gives the same in the header Upload-Offset."""
        upload = self.get_object()
        return Response(UploadSerializer(upload).data, headers=_standing(upload))

    @extend_schema(
        request={_PIECE: OpenApiTypes.BINARY},
        responses={204: None},
        parameters=[_header("Upload-Offset", int, "The bytes that have arrived so far.")],
    )
    def partial_update(self, request: Request, pk: str) -> Response:
        """Add a piece. One that is cut off is dropped whole."""
        upload, offset = self.get_object(), _number(request, "Upload-Offset")
        if request.content_type != _PIECE:
            raise UnsupportedMediaType(request.content_type, f"Send a piece as {_PIECE}.")
        length = int(request.META.get("CONTENT_LENGTH") or 0)
        uploads.append(upload, offset, request.stream or io.BytesIO(), length)
        return Response(status=204, headers=_standing(upload))

    @transaction.atomic
    def destroy(self, request: Request, pk: str) -> Response:
        take_turn(request.user.pk)
        upload = self.get_object()
        uploads.require_unused(upload)
        upload.delete()
        return Response(status=204)


def _standing(upload: Upload) -> dict[str, str]:
    pairs = (f"{key} {b64encode(text.encode()).decode()}" for key, text in upload.metadata.items())
    headers = {
        "Upload-Offset": str(upload.offset),
        "Upload-Length": str(upload.size),
        "Upload-Expires": http_date(upload.expires_at.timestamp()),
        "Upload-Metadata": ",".join(map(str.strip, pairs)),
    }
    return {name: value for name, value in headers.items() if value}


def _number(request: Request, header: str) -> int:
    text = request.headers.get(header, "")
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise StagecutError("invalid_parameter", f"Send the header {header}, a count of bytes.")
    return int(text)


def _metadata(request: Request) -> dict[str, str]:
    text = request.headers.get("Upload-Metadata", "")
    pairs = [pair.strip().partition(" ") for pair in text.split(",") if pair.strip()]
    try:
        if len(text) > _MOST_METADATA or not (text.isascii() and text.isprintable()):
            raise ValueError
        metadata = {key: b64decode(value, validate=True).decode() for key, _, value in pairs}
    except ValueError:
        raise StagecutError(
            "invalid_parameter",
            "Upload-Metadata cannot be read. Write each key, a space and its UTF-8 text in Base64, "
            f"with commas between, in at most {_MOST_METADATA:,} characters.",
        ) from None
    require_storable(metadata)
    return metadata
