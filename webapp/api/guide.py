"""What the API's page says beyond the calls: an introduction, and requests to start from."""

from typing import Any

from webapp.api.schema import Schema

_INTRODUCTION = """\
Stagecut cuts a neural network into stages, proves that they compute the same, and measures and
serves them. Its pages use only these calls, so a script can do all that they do.

**Signing in.** Make a token on [your account page](/account/), and send it as
`Authorization: Bearer TOKEN`. Here, "Try it out" uses your session, or the token that you give
under "Authorize". It acts on your real models and jobs.

**From a model to its stages:**

1. `POST models/` takes a `file`, or a `zoo` or `hub` name. It gives the model's `id`, and the `job`
   that reads it.
2. `GET jobs/ID/` follows any job, until its `state` is no longer `queued` or `running`.
3. `POST plans/` cuts the `model` at your `cuts`, or into `stage_count` stages.
4. `POST jobs/` with that `plan` and the `kind` `partition` writes the stages, and verifies them.
5. `GET jobs/ID/artifacts/bundle.zip/` downloads them, and `POST deployments/` serves them.

Routes end in a slash, and lists come in pages. An error has a stable `code`, and a `detail` that
says what to do.
"""
_SUBJECTS = {
    "models": "Import, inspect, share and download models.",
    "plans": "Where a model is cut, and what runs each stage.",
    "jobs": "Partitions, benchmarks, searches and training, with their results.",
    "deployments": "Split models that stay loaded behind an address.",
    "data sets": "Samples to verify, measure and train with.",
    "targets": "Runtimes, and the devices that you describe.",
    "machines": "Your own computers, joined to run stages.",
    "workers": "What runs the jobs, and its cache.",
    "accounts": "Your limits and tokens.",
}
# Made up from the schema, a request would hold options that exclude each other.
_REQUESTS: dict[str, dict[str, Any]] = {
    "POST models/": {"zoo": "lenet5"},
    "PATCH models/{id}/": {"name": "Another name"},
    "POST models/{id}/import/": {},
    "POST models/{id}/estimate/": {"stage_count": 2},
    "POST models/{id}/readers/": {"add": ["USER"]},
    "POST plans/": {"model": 1, "stage_count": 2},
    "PATCH plans/{id}/": {"name": "Another name"},
    "POST jobs/": {"kind": "partition", "plan": 1},
    "POST jobs/command/": {"kind": "partition", "plan": 1},
    "POST jobs/{id}/generate/": {"prompt": "Why is the sky blue?"},
    "POST jobs/{id}/resume/": {},
    "PATCH datasets/{id}/": {"name": "Another name"},
    "POST deployments/": {"job": 1, "name": "my-model"},
    "POST targets/": {"name": "phone", "target": "litert", "slowdown": 8},
    "PATCH targets/{id}/": {"memory_limit": 2_000_000_000},
    "POST tokens/": {"name": "nightly benchmarks", "read_only": True},
}
# The page opens these as a form with a file to choose.
_UPLOADS = ("POST models/", "POST datasets/", "POST jobs/{id}/try/")
_JSON, _MULTIPART = "application/json", "multipart/form-data"


def introduce(result: Schema, **_: Any) -> Schema:
    """A hook on the schema."""
    result["info"]["description"] = _INTRODUCTION
    result["tags"] = [{"name": name, "description": text} for name, text in _SUBJECTS.items()]
    calls = {
        f"{method.upper()} {route.removeprefix('/api/v1/')}": call
        for route, methods in result["paths"].items()
        for method, call in methods.items()
    }
    for name, example in _REQUESTS.items():
        calls[name]["requestBody"]["content"][_JSON]["example"] = example
    for name in _UPLOADS:
        body = calls[name]["requestBody"]
        body["content"] = {_MULTIPART: body["content"][_MULTIPART], **body["content"]}
    return result
