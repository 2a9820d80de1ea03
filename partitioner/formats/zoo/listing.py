"""All that the zoo offers, as plain data."""

import shlex

from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.formats import hub_names, zoo
from partitioner.formats.checkpoints import require_extra
from partitioner.formats.zoo.trained import LEADS, PICTURES, Lead, Story


class ZooStory(TypedDict):
    """`targets` are those of its two stages, and `command` finds its split without a dashboard."""

    name: str
    title: str
    machines: str
    targets: list[str]
    command: str


class TrainedModel(TypedDict):
    """`model` is what commands call it, and `size` the bytes of its file of weights.

    `obstacle` says why it cannot be imported here, and what to do.
    """

    name: str
    model: str
    kind: str
    summary: str
    licence: str
    size: int
    texts: list[str]
    pictures: list[str]
    pictures_are: str
    stories: list[ZooStory]
    obstacle: str | None


class UntrainedModel(TypedDict):
    name: str
    model: str
    summary: str
    has_imagenet_weights: bool


class Zoo(TypedDict):
    trained: list[TrainedModel]
    untrained: list[UntrainedModel]


def describe() -> Zoo:
    """The trained models to start from, and the untrained ones. `load` takes each one's `model`.

    A trained one has `texts` or the paths of `pictures` to try it on, and `stories`, whose
    `targets` go to `auto_split`.
    """
    untrained: list[UntrainedModel] = [
        {
            "name": entry.name,
            "model": zoo.PREFIX + entry.name,
            "summary": entry.summary,
            "has_imagenet_weights": bool(entry.application),
        }
        for entry in zoo.MODELS.values()
    ]
    return {"trained": list(map(_trained, LEADS.values())), "untrained": untrained}


def require_importable(lead: Lead) -> None:
    """As far as that is known without the network."""
    if lead.repo:
        hub_names.require_enabled()
    if lead.is_checkpoint:
        require_extra(lead.name)


def _obstacle(lead: Lead) -> str | None:
    try:
        require_importable(lead)
    except StagecutError as error:
        return error.detail
    return None


def _trained(lead: Lead) -> TrainedModel:
    model = hub_names.PREFIX + lead.repo if lead.repo else zoo.PREFIX + lead.name
    return {
        "name": lead.name,
        "model": model,
        "kind": lead.kind,
        "summary": lead.summary,
        "licence": lead.licence,
        "size": lead.size,
        "texts": list(lead.texts),
        "pictures": [str(PICTURES[name]) for name in lead.pictures],
        "pictures_are": lead.pictures_are,
        "stories": [_story(story, model) for story in lead.stories],
        "obstacle": _obstacle(lead),
    }


def _story(story: Story, model: str) -> ZooStory:
    targets = list(story.targets.values())
    words = ["stagecut", "plan", model, "--stages", str(len(targets))]
    words += [word for target in targets for word in ("--target", target)]
    return {
        "name": story.name,
        "title": story.title,
        "machines": story.machines,
        "targets": targets,
        "command": shlex.join([*words, "--out", "plan.json"]),
    }
