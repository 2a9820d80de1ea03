"""The zoo's trained models, their sample pictures, and their stories."""

import mimetypes
from pathlib import Path
from typing import Any, cast

from django.core.cache import cache
from django.http import Http404, HttpResponse
from django.urls import reverse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from typing_extensions import TypedDict

from partitioner.formats import hub_names
from partitioner.formats.hub.reach import why_unreachable
from partitioner.formats.zoo import listing, trained
from webapp.api.owned import StrictSerializer, validated
from webapp.api.schema import typed
from webapp.jobs.api import trigger_of
from webapp.library import stories

_REACHED, _REACHED_SECONDS = "hub-reached", 600


class OfferedModel(listing.TrainedModel):
    """`pictures` are addresses. `imported` is the id of your copy, which no obstacle concerns."""

    imported: int | None


class HubReach(TypedDict):
    """`obstacle` says why the Hub did not answer this server, and what to do."""

    obstacle: str | None


class StartRequest(StrictSerializer):
    name = serializers.ChoiceField(list(trained.LEADS))
    story = serializers.CharField(required=False, help_text="Without one, it is only imported.")


class TrainedViewSet(viewsets.GenericViewSet[Any]):
    serializer_class = StartRequest
    filter_backends = ()
    pagination_class = None

    @extend_schema(responses={200: typed(list[OfferedModel])})
    def offered(self, request: Request) -> Response:
        """The trained models to start from."""
        return Response([_offered(model, request) for model in listing.describe()["trained"]])

    @extend_schema(request=StartRequest, responses={200: typed(stories.ZooStart)})
    def start(self, request: Request) -> Response:
        """Take the next step from a trained model to its story's plan: import, search, or save.

        What you have already is used again, so the call can be repeated.
        """
        values = validated(StartRequest, request)
        lead = trained.LEADS[values["name"]]
        story = lead.story(values["story"]) if "story" in values else None
        owner_id = cast(int, request.user.pk)
        return Response(stories.advance(owner_id, lead, story, trigger_of(request)))

    @extend_schema(responses={(200, "image/*"): OpenApiTypes.BINARY})
    def picture(self, request: Request, name: str) -> HttpResponse:
        """A picture to try a trained model on."""
        if name not in trained.PICTURES:
            raise Http404
        return HttpResponse(trained.PICTURES[name].read_bytes(), mimetypes.guess_type(name)[0])

    @extend_schema(responses={200: typed(HubReach)})
    def reach(self, request: Request) -> Response:
        """Whether the Hub answers this server. A success is remembered for ten minutes."""
        obstacle = None
        if hub_names.is_enabled() and not cache.get(_REACHED):
            repo = next(lead.repo for lead in trained.LEADS.values() if lead.repo)
            obstacle = why_unreachable(repo)
            cache.set(_REACHED, not obstacle, _REACHED_SECONDS)
        return Response({"obstacle": obstacle})


def _offered(model: listing.TrainedModel, request: Request) -> OfferedModel:
    own = stories.imported(request.user.pk, trained.LEADS[model["name"]])
    paths = (reverse("zoo-picture", args=[Path(file).name]) for file in model["pictures"])
    return {
        **model,
        "pictures": list(map(request.build_absolute_uri, paths)),
        "imported": own.pk if own else None,
        "obstacle": None if own else model["obstacle"],
    }
