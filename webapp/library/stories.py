"""Takes a trained model of the zoo from its name to a plan.

Nothing records how far a start has come. Each call finds what is there and adds the next thing,
within the owner's turn, so that calls may repeat, race, or stop for good at any point.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from django.db import transaction
from typing_extensions import TypedDict

from partitioner.formats.zoo.listing import require_importable
from partitioner.formats.zoo.trained import Lead, Story
from partitioner.operations import autosplit
from partitioner.plan.plan import Plan
from partitioner.plan.target import CustomTarget
from webapp.jobs import submitting
from webapp.jobs.models import Job, JobState
from webapp.jobs.params import as_json, read_params
from webapp.library.models import Model, ModelState
from webapp.library.reading import has_changed_since
from webapp.plans.models import SavedPlan, SavedTarget


class ZooStart(TypedDict):
    """Until it `is_done`, wait for `job` to succeed, and ask again.

    In the end, a story's `job` is the search that found its `plan`.
    """

    model: int
    job: int | None
    plan: int | None
    is_done: bool


@transaction.atomic
def advance(owner_id: int, lead: Lead, story: Story | None, trigger: str) -> ZooStart:
    submitting.take_turn(owner_id)
    model = imported(owner_id, lead) or _import(owner_id, lead, trigger)
    job, plan = model.jobs.filter(kind="import").unfinished().first(), None
    if story and not job:
        job = _search(owner_id, model, story, trigger)
        if job.state == JobState.SUCCEEDED:
            plan = _plan(model, story, job)
    return {
        "model": model.pk,
        "job": job.pk if job else None,
        "plan": plan.pk if plan else None,
        "is_done": job is None or plan is not None,
    }


def imported(owner_id: int | None, lead: Lead) -> Model | None:
    """The user's copy, which may still be on its way. Another file of its repository is none."""
    own = Model.objects.filter(owner=owner_id, weights="").exclude(state=ModelState.NEEDS_INPUT)
    if lead.repo:
        own = own.filter(hub__iregex=f"^{lead.repo}(@[^:]*)?$")
    else:
        own = own.filter(zoo=lead.name)
    return own.filter(state=ModelState.READY).first() or own.first()


def _import(owner_id: int, lead: Lead, trigger: str) -> Model:
    require_importable(lead)
    origin = {"hub": lead.repo} if lead.repo else {"zoo": lead.name}
    model: Model = Model.objects.create(owner_id=owner_id, name=lead.repo or lead.name, **origin)
    submitting.submit(model, "import", origin if lead.repo else {}, trigger)
    return model


def _search(owner_id: int, model: Model, story: Story, trigger: str) -> Job:
    """An earlier one serves again, unless it came to nothing or the model has changed."""
    graph = model.graph
    targets = [_target(owner_id, *described) for described in story.targets.items()]
    placed = [{"target": target.target, "custom": target.to_dict()} for target in targets]
    whole = Plan.whole(graph)
    asked = {"stages": len(placed), "targets": placed}
    params = as_json(*read_params(autosplit.Spec, asked, graph, whole, {}))
    earlier = model.jobs.filter(kind="autosplit", cancel_requested=False)
    for job in earlier.exclude(state=JobState.FAILED):
        if job.params == params and not has_changed_since(job):
            return job
    return submitting.submit(model, "autosplit", params, trigger, plan_document=whole.to_dict())


def _target(owner_id: int, name: str, text: str) -> CustomTarget:
    """Saved under the first name that no other target of the user's has."""
    saved = {target.name: target for target in SavedTarget.objects.filter(owner=owner_id)}
    wanted = (replace(CustomTarget.parse(text), name=each) for each in _numbered(name))
    target = next(t for t in wanted if t.name not in saved or saved[t.name].as_custom() == t)
    if target.name not in saved:
        settings: dict[str, Any] = {k: v for k, v in target.to_dict().items() if v is not None}
        SavedTarget.objects.create(owner_id=owner_id, target=target.target, **settings)
    return target


def _plan(model: Model, story: Story, search: Job) -> SavedPlan:
    """One that has been edited since is the user's own, and stays as it is."""
    document = Plan.from_dict({"stages": search.result["stages"]}).to_dict()
    plans = list(model.plans.all())
    if same := [plan for plan in plans if plan.document == document]:
        return same[0]
    taken = {plan.name for plan in plans}
    name = next(name for name in _numbered(story.plan_name) if name not in taken)
    made: SavedPlan = model.plans.create(owner_id=model.owner_id, name=name, document=document)
    return made


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name} ({number})" for number in count(2))
