"""A job as a command line and as an API call, quoted so that names stay text."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

import click

from partitioner.cli.commands import cli
from partitioner.errors import StagecutError
from partitioner.plan.plan import Plan
from partitioner.targets.custom import CustomTarget
from webapp.jobs.models import DATA_PARAMS
from webapp.library.models import Dataset, Model

# The command, what it writes, and whether it takes the job's plan.
_COMMANDS = {
    "partition": ("split", "stages", True),
    "benchmark": ("bench", None, True),
    "train": ("train", "trained.keras", True),
    "federate": ("federate", "trained.keras", True),
    "profile": ("profile", None, False),
    "autosplit": ("plan", "plan.json", False),
    "offload": ("plan", "plan.json", False),
    "slice": ("slice", "sliced.keras", False),
}


def curl_call(url: str, body: dict[str, Any]) -> str:
    rest = shlex.join([url, "-H", "Content-Type: application/json", "-d", json.dumps(body)])
    return f'curl -H "Authorization: Bearer $TOKEN" {rest}'


def command_line(kind: str, model: Model, plan: dict[str, Any], params: dict[str, Any]) -> str:
    name, out, takes_plan = _COMMANDS[kind]
    values = {**_model_options(model), **_job_options(kind, model, params)}
    values |= {"out": out} if out else {}
    if takes_plan:
        values = {**_plan_options(model, Plan.from_dict(plan)), **values}
    options = {option.name: option for option in cli.commands[name].params}
    words = [word for key, value in values.items() for word in _words(options[key], value)]
    location = f"zoo:{model.zoo}" if model.zoo else model.name
    return shlex.join(["stagecut", name, "./" * location.startswith("-") + location, *words])


def _model_options(model: Model) -> dict[str, Any]:
    shapes = model.options.get("input_shapes", {})
    pretrained = model.zoo and not model.untrained
    return {
        **model.options,
        "input_shapes": {name: ",".join(map(str, shape)) for name, shape in shapes.items()},
        "weights": "imagenet" if pretrained else model.weights and "weights.h5",
    }


def _plan_options(model: Model, plan: Plan) -> dict[str, Any]:
    """Cuts where they say the same as the plan, and otherwise the plan's exported file."""
    cuts = [stage.nodes[-1] for stage in plan.stages[:-1]]
    try:
        rebuilt = Plan.from_cuts(model.graph, cuts) if cuts else Plan.from_markers(model.graph)
    except StagecutError:
        return {"plan_file": "plan.json"}
    if [s.nodes for s in rebuilt.stages] != [s.nodes for s in plan.stages]:
        return {"plan_file": "plan.json"}
    chosen = [stage.custom.to_text() if stage.custom else stage.target for stage in plan.stages]
    return {
        "cuts": cuts,
        "targets": chosen[:1] if len(set(chosen)) == 1 else chosen,
        "half_transfer": [n for n, stage in enumerate(plan.stages, 1) if stage.half_transfer],
    }


def _job_options(kind: str, model: Model, params: dict[str, Any]) -> dict[str, Any]:
    values = dict(params)
    uploads = {
        key: Dataset.objects.get(owner=model.owner_id, pk=values[key])
        for key in DATA_PARAMS
        if isinstance(values.get(key), int)
    }
    values |= {key: dataset.name for key, dataset in uploads.items()}
    if kind == "partition":
        values |= _reading_options(list(uploads.values()))
    if values.pop("training", False):
        values["purpose"] = "training"
    if isinstance(values.get("recompute"), list):
        values["recompute_stages"] = values.pop("recompute")
    if kind == "profile":
        values["names"] = values.pop("targets")
    if kind == "autosplit":
        values["targets"] = [CustomTarget(**target).to_text() for target in values["targets"]]
        values["pin"] = [_pin(model, nodes) for nodes in values["pin"]]
    for key, option in (("accelerator", "accelerator"), ("fallback", "targets")):
        if key in values:
            values[option] = CustomTarget(**values.pop(key)).to_text()
    return values


def _reading_options(uploads: list[Dataset]) -> dict[str, Any]:
    """Those of the inputs, and those of the calibration data where they differ."""
    if not uploads:
        return {}
    first, last = uploads[0].reading_options, uploads[-1].reading_options
    return first if first == last else {**first, "calibration_options": json.dumps(last)}


def _pin(model: Model, nodes: list[str]) -> str:
    """The nodes that end a cut: their ancestors come with them."""
    read = {parent for node in nodes for parent in model.graph.parents(model.graph.node(node))}
    ends = [node for node in nodes if node not in read]
    return ends[0] if len(ends) == 1 else json.dumps(ends)


def _words(option: click.Parameter, value: Any) -> Iterator[str]:
    if value in (None, "") or value == option.default:
        return
    if isinstance(value, bool):
        yield from option.opts if value else option.secondary_opts
        return
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, own in value.items() for item in _listed(own)]
    for text in map(str, _listed(value)):
        yield from [f"{option.opts[0]}={text}"] if text.startswith("-") else [option.opts[0], text]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
