"""Adding and removing machines. The worker that keeps the head acts on it within a second."""

import re
import secrets

from django.db import transaction

from partitioner.errors import StagecutError
from partitioner.plan import joined
from partitioner.plan.machine import NAME_PATTERN
from partitioner.wording import suggest
from webapp.accounts.models import digest_of
from webapp.machines import addresses, lines
from webapp.machines.models import SILENT_SECONDS, Machine, MachineState


def add(name: str) -> tuple[Machine, str]:
    """With its join line."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise StagecutError(
            "invalid_name",
            "A machine's name has up to 63 letters, digits and . _ - and starts with a letter or "
            "digit, such as 'attic-pi'.",
        )
    digest, line = _issue()
    machine, is_new = Machine.objects.get_or_create(
        name__iexact=name, defaults={"name": name, "digest": digest}
    )
    if not is_new:
        raise StagecutError(
            "name_taken",
            f"A machine is named '{machine.name}' already. Choose another name, or issue that one "
            "a new line.",
        )
    return machine, line


def renew(machine: Machine) -> str:
    """A new join line. The old one loses its access, as if the machine had been removed."""
    digest, line = _issue()
    cleared = {"holder": "", "node": "", "activity": "", "problem": "", "is_member": False}
    if not Machine.objects.filter(pk=machine.pk).update(digest=digest, **cleared):
        raise StagecutError("wrong_state", "The machine has been removed. Add it again.")
    machine.refresh_from_db()
    transaction.on_commit(publish)
    return line


def _issue() -> tuple[str, str]:
    secret = secrets.token_urlsafe(32)
    return digest_of(secret), lines.line(addresses.required(), secret)


def remove(machine: Machine) -> None:
    machine.delete()
    transaction.on_commit(publish)


def measure(machine: Machine) -> None:
    if machine.state != MachineState.ONLINE:
        raise StagecutError(
            "wrong_state", f"The machine '{machine.name}' is not online. Run its join line there."
        )
    Machine.objects.filter(pk=machine.pk).update(is_measuring=True)
    machine.is_measuring = True


def named(name: str) -> Machine:
    machines = {machine.name: machine for machine in Machine.objects.all()}
    if name not in machines:
        raise StagecutError(
            "unknown_machine",
            f"No machine is named '{name}'.{suggest(name, machines)} `stagecut machines list` "
            "names them.",
        )
    return machines[name]


def publish() -> None:
    """For the planner and for commands, which have no database."""
    machines = Machine.objects.exclude(joined_at=None)
    joined.publish(map(_facts, machines), online_seconds=SILENT_SECONDS)


def _facts(machine: Machine) -> joined.Joined:
    return joined.Joined(
        machine.name,
        machine.state == MachineState.ONLINE,
        machine.cores or 1,
        machine.memory_bytes or 0,
        machine.free_memory_bytes or 0,
        machine.runtimes,
        machine.processor,
        machine.bandwidth_mbps,
        machine.latency_ms or 0.0,
    )
