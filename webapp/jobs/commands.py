"""A job as a command line and as an API call, quoted so that names stay text."""

import json
import shlex
from collections.abc import Iterator

from partitioner.cli.options import words
from partitioner.cli.plans import PlanChoice, PlanFile
from partitioner.data.file import ReadingOptions
from partitioner.errors import StagecutError
from partitioner.formats import hub_names
from partitioner.graph.graph import Graph
from partitioner.operations import load
from partitioner.operations.base import OnModel, OnPlan, Sampled
from partitioner.plan.crossings import block_names
from partitioner.plan.plan import Plan
from partitioner.spec import Options, Role, Writes
from webapp.library.models import Dataset, Model
from webapp.library.options import samples_of


def curl_call(url: str, body: object) -> str:
    rest = shlex.join([url, "-H", "Content-Type: application/json", "-d", json.dumps(body)])
    return f'curl -H "Authorization: Bearer $TOKEN" {rest}'


def command_line(spec: OnModel, names: list[str], model: Model, plan: Plan) -> str:
    """`names` are the options that the job would store."""
    location = _location(model)
    if isinstance(spec, Sampled) and spec.inputs is None and (own := samples_of(model)):
        spec, names = spec.model_copy(update={"inputs": own}), [*names, "inputs"]
    line = ["stagecut", spec.command, "./" * location.startswith("-") + location]
    if isinstance(spec, OnPlan):
        line += words(PlanChoice, _plan_options(model, plan))
    line += words(load.Spec, _model_options(model))
    line += words(type(spec), _job_options(spec, names, model))
    if not isinstance(spec, ReadingOptions):
        line += _reading_words(spec)
    if writes := (PlanFile if spec.command == "plan" else spec).marks(Writes).get("out"):
        line += ["--out", writes.name]
    return shlex.join(line)


def _location(model: Model) -> str:
    if model.zoo:
        return f"zoo:{model.zoo}"
    if model.hub:
        return f"{hub_names.PREFIX}{model.hub}"
    return model.server_path or model.local_name or model.name


def _model_options(model: Model) -> Options:
    return {
        **model.options,
        "inputs": None,
        "weights": model.zoo_weights or (model.weights and "weights.h5"),
    }


def _plan_options(model: Model, plan: Plan) -> Options:
    """Cuts where they say the same as the plan, and otherwise the plan's exported file."""
    if (cuts := _cuts_of(model.graph, plan)) is None:
        return {"plan_file": "plan.json"}
    chosen = [stage.custom.to_text() if stage.custom else stage.target for stage in plan.stages]
    return {
        "cuts": cuts,
        "targets": chosen[:1] if len(set(chosen)) == 1 else chosen,
        "transfer": {n: s.transfer for n, s in enumerate(plan.stages[:-1], 1) if s.transfer},
    }


def _cuts_of(graph: Graph, plan: Plan) -> list[str] | None:
    """Each by its block, or else by its last node. None if they would give other stages."""
    try:
        blocks = block_names(graph, plan.checked(graph))
        cuts = [block or s.nodes[-1] for block, s in zip(blocks, plan.stages[:-1], strict=True)]
        rebuilt = Plan.from_cuts(graph, cuts) if cuts else Plan.from_markers(graph)
    except StagecutError:
        return None
    return cuts if [s.nodes for s in rebuilt.stages] == [s.nodes for s in plan.stages] else None


def _job_options(spec: OnModel, names: list[str], model: Model) -> Options:
    values: Options = {}
    for name in sorted(names, key=lambda name: name not in spec.marked(Role.DATA)):
        value, default = getattr(spec, name), type(spec).model_fields[name].default
        # A preset has defaults of its own, and so has the command line's training batch.
        is_implied = "preset" not in names and not (name == "batch_size" and "training" in names)
        if value == default and (is_implied or value is False):
            continue
        values[name] = value.name if isinstance(value, Dataset) else value
    if "pin" in values:
        values["pin"] = [_ends(model, nodes) for nodes in values["pin"]]
    return values


def _reading_words(spec: OnModel) -> Iterator[str]:
    """The options of the first upload, and those of each other one where they differ."""
    named = ((name, getattr(spec, name)) for name in spec.marked(Role.DATA))
    uploads = {name: row.reading_options for name, row in named if isinstance(row, Dataset)}
    shared = next(iter(uploads.values()), {})
    yield from words(ReadingOptions, shared)
    for name, options in uploads.items():
        yield from [f"--{name}-options", json.dumps(options)] if options != shared else ()


def _ends(model: Model, nodes: list[str]) -> list[str]:
    """The nodes that end a cut: their ancestors come with them."""
    read = {parent for node in nodes for parent in model.graph.parents(model.graph.node(node))}
    return [node for node in nodes if node not in read]
