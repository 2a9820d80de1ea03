"""Which Ray cluster has a machine: the dashboard's, or one that the user has set up."""

import importlib.util
import os

from partitioner.errors import StagecutError
from partitioner.execution.machines import access
from partitioner.execution.machines.access import Access
from partitioner.plan import joined
from partitioner.plan.machine import Machine


def cluster_address() -> str | None:
    return os.environ.get("STAGECUT_RAY_ADDRESS") or os.environ.get("RAY_ADDRESS")


def cluster_of(machine: Machine) -> Access:
    """The settings of a user's own cluster are in the environment."""
    if machine.machine_name:
        joined.require_online(machine.machine_name)
        return access.current()
    if not (address := cluster_address()) or importlib.util.find_spec("ray") is None:
        raise StagecutError(
            "cluster_unavailable",
            "A stage names a Ray resource, which takes a cluster. Install the extra "
            "stagecut[cluster], join this machine to one, and set STAGECUT_RAY_ADDRESS.",
        )
    return Access(address, {})


def resource_of(machine: Machine) -> str | None:
    return (
        joined.Joined(machine.machine_name).resource if machine.machine_name else machine.resource
    )


def not_offered(resource: str) -> StagecutError:
    """No node that is alive has it."""
    if (name := machine_named(resource)) is not None:
        return StagecutError(
            "machine_offline", f"The machine '{name}' is offline. Run its join line there again."
        )
    return StagecutError(
        "not_placed",
        f"No node of the cluster has the resource '{resource}', so no stage was started. Give it "
        "to a node with `ray start --resources`, or change the target.",
    )


def machine_named(resource: str | None) -> str | None:
    return next((name for name, own in joined.listed().items() if own.resource == resource), None)
