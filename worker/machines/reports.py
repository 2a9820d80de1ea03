"""What a machine says of itself, checked and stored."""

from typing import Annotated, Any

from django.db import transaction
from django.utils import timezone
from pydantic import AfterValidator, BaseModel, Field
from starlette.exceptions import HTTPException

from partitioner.plan.machine import RANGES
from partitioner.plan.runtimes import RUNTIMES
from webapp.machines.models import Machine, is_recent

REMOVED = (
    "This line no longer works: its machine was removed, or was issued a new line. Ask the "
    "dashboard's administrator for another."
)


def _cut(most: int) -> AfterValidator:
    return AfterValidator(lambda text: text.replace("\0", "")[:most])


class Facts(BaseModel):
    cores: int = Field(ge=1, le=2**20)
    processor: Annotated[str, _cut(200)]
    memory_bytes: int = Field(ge=0, le=2**60)
    free_memory_bytes: int = Field(ge=0, le=2**60)


class Link(BaseModel):
    bandwidth_mbps: float = Field(gt=0, le=RANGES["bandwidth_mbps"][1])
    latency_ms: float = Field(ge=0, le=RANGES["latency_ms"][1])


class Report(BaseModel):
    holder: Annotated[str, _cut(50)] = ""
    node: Annotated[str, _cut(100)] = ""
    activity: Annotated[str, _cut(200)] = ""
    problem: Annotated[str, _cut(1000)] = ""
    is_leaving: bool = False
    facts: Facts | None = None
    runtimes: list[str] | None = None
    link: Link | None = None


@transaction.atomic
def record(digest: str, ip: str, report: Report) -> Machine:
    if not (machine := Machine.objects.select_for_update().filter(digest=digest).first()):
        raise HTTPException(401, REMOVED)
    holder, now = f"{ip} {report.holder}", timezone.now()
    if machine.holder not in ("", holder) and is_recent(machine.last_seen_at):
        raise HTTPException(
            409,
            f"This line runs already, on {machine.address}. Stop it there, or add another machine "
            "for this computer.",
        )
    changes: dict[str, Any] = report.model_dump(include={"node", "activity", "problem"})
    changes |= {"holder": "" if report.is_leaving else holder, "address": ip, "last_seen_at": now}
    changes["is_member"] = machine.is_member and report.node == machine.node
    if report.facts:
        changes |= report.facts.model_dump()
    if report.runtimes is not None:
        changes["runtimes"] = [name for name in RUNTIMES if name in report.runtimes]
    # A machine repeats its figures until it has new ones.
    if report.link and report.link.bandwidth_mbps != machine.bandwidth_mbps:
        changes |= {**report.link.model_dump(), "measured_at": now, "is_measuring": False}
    for name, value in changes.items():
        setattr(machine, name, value)
    machine.save()
    return machine
