"""A language model's graph: which inputs a generator fills, and which output it samples from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from partitioner.graph.graph import Port, Tensor

Role = Literal["tokens", "mask", "positions", "places", "types", "has_past", "logits_kept"]

# By an input's name: what it holds, and the ranks that it may have.
_ROLES: dict[str, tuple[Role, tuple[int, ...]]] = {
    "input_ids": ("tokens", (2,)),
    "tokens": ("tokens", (2,)),
    "attention_mask": ("mask", (2,)),
    "position_ids": ("positions", (2,)),
    "cache_position": ("places", (1,)),
    "token_type_ids": ("types", (2,)),
    "use_cache_branch": ("has_past", (0, 1)),
    "num_logits_to_keep": ("logits_kept", (0, 1)),
    "logits_to_keep": ("logits_kept", (0,)),
}


@dataclass(frozen=True)
class Decoder:
    """`roles` has every input but the state, by tensor."""

    roles: dict[str, Role]
    logits: str

    @property
    def tokens(self) -> str:
        return next(key for key, role in self.roles.items() if role == "tokens")


def role_of(port: "Port", tensors: Mapping[str, "Tensor"]) -> Role | None:
    role, ranks = _ROLES.get(port.name, (None, ()))
    shape = tensors[port.tensor].shape
    if shape is None or len(shape) not in ranks:
        return None
    return None if role == "tokens" and shape[1] not in (None, 1) else role


def find_decoder(
    inputs: Sequence["Port"],
    outputs: Sequence["Port"],
    tensors: Mapping[str, "Tensor"],
    state: Collection[str],
) -> Decoder | None:
    """`state` has the tensors at both ends of each state."""
    roles: dict[str, Role] = {}
    for port in inputs:
        if port.tensor not in state:
            if (role := role_of(port, tensors)) is None:
                return None
            roles[port.tensor] = role
    free = [port for port in outputs if port.tensor not in state]
    logits = next((port for port in free if "logits" in port.name.lower()), None)
    if not state or logits is None or list(roles.values()).count("tokens") != 1:
        return None
    return Decoder(roles, logits.tensor)
