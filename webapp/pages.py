"""Pages are one shell each. Their content comes through the same API that scripts use."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.decorators import login_required
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render

from webapp.deployments.models import Deployment
from webapp.jobs.models import Job, Worker
from webapp.library.models import Dataset, Model


def _shell(request: HttpRequest, name: str, title: str, **context: Any) -> HttpResponse:
    return render(request, "page.html", {"page": name, "title": title, **context})


def page(name: str, title: str) -> Callable[[HttpRequest], HttpResponse]:
    return login_required(lambda request: _shell(request, name, title))


@login_required
def studio(request: HttpRequest, pk: int) -> HttpResponse:
    model = Model.objects.visible_to(request.user).filter(pk=pk).first()
    if model is None:
        # An import that fails takes its model along, perhaps before this page has opened.
        wanted = request.GET.get("import", "")
        failed = Job.objects.owned_by(request.user).filter(kind="import", model=None)
        return redirect("job", get_object_or_404(failed, pk=wanted if wanted.isdecimal() else 0).pk)
    return _shell(request, "studio", model.name, object_id=pk)


@login_required
def job(request: HttpRequest, pk: int) -> HttpResponse:
    found = get_object_or_404(Job.objects.visible_to(request.user), pk=pk)
    return _shell(request, "job", str(found), object_id=pk)


@login_required
def dataset(request: HttpRequest, pk: int) -> HttpResponse:
    found = get_object_or_404(Dataset.objects.owned_by(request.user), pk=pk)
    return _shell(request, "dataset", found.name, object_id=pk)


@login_required
def deployment(request: HttpRequest, pk: int) -> HttpResponse:
    found = get_object_or_404(Deployment.objects.visible_to(request.user), pk=pk)
    return _shell(request, "deployment", found.name, object_id=pk)


def api_docs(request: HttpRequest) -> HttpResponse:
    """Open to all, as the schema is."""
    return render(request, "api_docs.html", {"page": "docs"})


def health(_: HttpRequest) -> JsonResponse:
    try:
        workers = Worker.online().count()
    except DatabaseError:
        return JsonResponse({"status": "no database"}, status=503)
    return JsonResponse({"status": "ok", "workers": workers})
