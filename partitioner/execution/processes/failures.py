"""A task's exception, on its way from a child to its parent."""

import traceback
from typing import Any

from partitioner.errors import StagecutError, is_disk_full, is_out_of_memory, summarise

KINDS = ("error", "crash")
_REMEDIES = {
    "out_of_memory": "It needed more memory than it may use. Check the model's sizes, or use "
    "smaller batches or more stages.",
    "disk_full": "Free some disk space and try again.",
}


def as_event(error: Exception) -> tuple[str, dict[str, Any]]:
    if isinstance(error, StagecutError):
        return "error", error.to_dict()
    code = "process_failed"
    if is_out_of_memory(error):
        code = "out_of_memory"
    elif is_disk_full(error):
        code = "disk_full"
    trace = "".join(traceback.format_exception(error, limit=-20))
    return "crash", {"code": code, "cause": summarise(error), "trace": trace}


def as_error(label: str, kind: str, data: dict[str, Any]) -> StagecutError:
    if kind == "error":
        return StagecutError(data["code"], data["detail"], data["data"])
    detail = f"{label} failed: {data['cause']} {_REMEDIES.get(data['code'], '')}".strip()
    return StagecutError(data["code"], detail, {"trace": data["trace"]})
