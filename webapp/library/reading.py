"""A model can be read again with other sizes, samples or weights, behind a client's back."""

import hashlib
import json
from typing import Any

from partitioner.errors import StagecutError
from webapp.jobs.models import Job
from webapp.library.models import Model


def reading_of(model: Model) -> str:
    parts = json.dumps([model.graph_file, model.weights, model.options], sort_keys=True)
    return hashlib.sha256(parts.encode()).hexdigest()[:16]


def reading_for(job: Job) -> dict[str, Any]:
    """The fields in which a job remembers how its model was read."""
    if job.model is None or job.kind == "import":
        return {}
    shapes = job.model.options.get("input_shapes", {})
    return {"reading": reading_of(job.model), "input_shapes": shapes}


def has_changed_since(job: Job) -> bool:
    return job.model is not None and job.reading not in ("", reading_of(job.model))


def is_being_read(model: Model) -> bool:
    return Job.objects.filter(model=model, kind="import").unfinished().exists()


def require_reading(model: Model, reading: str | None) -> None:
    """Refuse a client that last saw another reading. One that names none takes any."""
    if reading is None:
        return
    if is_being_read(model):
        raise StagecutError(
            "model_not_ready", f"'{model.name}' is being read again. Wait for its import job."
        )
    if reading != reading_of(model):
        raise StagecutError(
            "model_changed",
            f"'{model.name}' has other input shapes or weights by now. Load it again, or send no "
            "reading to use it as it is.",
        )
