"""What a process on the dashboard's computer needs to use the joined machines' Ray cluster."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from partitioner.errors import StagecutError, require_version
from partitioner.plan import joined
from partitioner.runtime.files import written_aside

ACCESS_VERSION = 1


@dataclass(frozen=True)
class Access:
    """`address` is the head's. Ray's driver needs `environment`, which has the token and names the
    TLS files. Both change whenever the head starts anew."""

    address: str
    environment: Mapping[str, str]


def publish(access: Access | None) -> None:
    """None says that no head runs."""
    path = joined.folder() / "access.json"
    if access is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with written_aside(path) as aside:
        aside.touch(mode=0o600)
        aside.write_text(json.dumps({"version": ACCESS_VERSION, **asdict(access)}), "utf-8")


def current() -> Access:
    try:
        stored = json.loads((joined.folder() / "access.json").read_bytes())
    except FileNotFoundError:
        raise StagecutError(
            "cluster_unavailable",
            "The dashboard does not listen for machines just now. Start it, and give it an address "
            "on the Machines page.",
        ) from None
    require_version("cluster's access file", stored.pop("version"), ACCESS_VERSION)
    return Access(**stored)
