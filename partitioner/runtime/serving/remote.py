"""A stage that runs behind a server, as its caller sees it."""

import contextlib
import json
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..arrays import Feeds
from ..generation.steps import Step, read_after
from ..transfer import for_wire
from . import protocol
from .link import BrokenLinkError, Link, UnavailableError

PATIENCE_SECONDS = 30.0
# So that a request which itself brings a stage down cannot do so for ever.
_MOST_ATTEMPTS = 4
_BUSY_SECONDS, _BUSY_PAUSE_SECONDS = 60.0, 0.1
# What the server answers for a conversation whose cache it does not have.
GONE = 410


@dataclass(frozen=True)
class Call:
    """Seconds of one call. `transfer` is all that it spent outside the server, and `computed_at`
    is by the server's clock."""

    index: int
    compute: float
    transfer: float
    bytes: int
    request_bytes: int = 0
    computed_at: float = 0.0


class _CachesGoneError(Exception):
    pass


class Remote:
    """Give its `link` a peer. Any number of threads may use it, and each tells `on_call`."""

    def __init__(
        self,
        manifest: Mapping[str, Any],
        index: int,
        patience: float = PATIENCE_SECONDS,
        machine: str | None = None,
    ) -> None:
        self._manifest, self._index, self._entry = manifest, index, manifest["stages"][index]
        self._path = f"/v2/models/{protocol.stage_name(index)}"
        label = f"Stage {index + 1}" + (f" on the machine '{machine}'" if machine else "")
        self.link = Link(label, protocol.bundle_id(manifest), f"{self._path}/ready", patience)
        self.on_call: Callable[[Call], object] = lambda _: None
        self._passed_on = read_after(manifest, index)
        roles = manifest.get("generation", {}).get("inputs", {})
        self._reads_tokens = any(roles.get(key) == "tokens" for key in self._entry["inputs"])
        self._client = secrets.token_hex(16)
        self._has_talked = False

    def run(self, values: Mapping[str, Any]) -> Feeds:
        """The stage's outputs by id. A call changes nothing there, so it can be repeated."""
        inputs = {key: values[key] for key in self._entry["inputs"]}
        for _ in range(_MOST_ATTEMPTS - 1):
            with contextlib.suppress(BrokenLinkError):
                return self._call({}, inputs)[1]
        return self._call({}, inputs)[1]

    def step(self, step: Step) -> Step:
        """As a `Stage` does it. It is never repeated, since it changes the caches."""
        if step.failure:
            return step
        try:
            self._step(step)
        except Exception as error:  # a step must come back, or its conversations would hang
            is_away = isinstance(error, UnavailableError)
            step.failure = str(error) if is_away else f"{self.link.label} failed: {error}"
            step.is_lost, step.tensors = isinstance(error, BrokenLinkError | _CachesGoneError), {}
        return step

    def _step(self, step: Step) -> None:
        self._has_talked = True
        # A stage that needs only their number is not told the tokens.
        rows = [
            {
                "slot": row.slot,
                "past": row.past,
                "tokens": row.tokens if self._reads_tokens else [0] * len(row.tokens),
                "choice": row.choice,
            }
            for row in step.rows
        ]
        asked = {"client": self._client, "breaks": self.link.breaks, "rows": json.dumps(rows)}
        inputs = {key: value for key, value in step.tensors.items() if key in self._entry["inputs"]}
        said, outputs = self._call(asked, inputs)
        chosen = zip(step.rows, json.loads(said["tokens"]), strict=True)
        seconds = float(said["compute_seconds"])
        step.rows = [
            replace(
                row, token=row.token if token is None else token, seconds=[*row.seconds, seconds]
            )
            for row, token in chosen
        ]
        step.tensors = {k: v for k, v in (step.tensors | outputs).items() if k in self._passed_on}

    def _call(self, parameters: dict[str, Any], inputs: Feeds) -> tuple[dict[str, Any], Feeds]:
        started, inputs = time.perf_counter(), for_wire(self._manifest, inputs)
        message = {"parameters": {**parameters, "binary_data_output": True, "as_planned": True}}
        body, headers = protocol.encode(message, "inputs", inputs, inputs)
        while (answer := self.link.ask("POST", f"{self._path}/infer", body, headers)).status == 429:
            if time.perf_counter() - started > _BUSY_SECONDS:
                raise UnavailableError(f"{self.link.label} stays busy. {answer.error}")
            time.sleep(_BUSY_PAUSE_SECONDS)
        if answer.status != 200:
            raise (_CachesGoneError if answer.status == GONE else RuntimeError)(answer.error)
        reply, outputs = protocol.decode(answer.body, answer.header_length, "outputs")
        said, size = protocol.parameters_of(reply), len(body) + len(answer.body)
        outside = max(0.0, time.perf_counter() - started - said["held_seconds"])
        compute, ended = said["compute_seconds"], said.get("computed_at", 0.0)
        self.on_call(Call(self._index, compute, outside, size, len(body), ended))
        return said, outputs

    def status(self) -> dict[str, Any]:
        """What `StageService.status` says there."""
        return protocol.read_object(self.link.ask("GET", protocol.STATUS_PATH).body)

    def close(self) -> None:
        if self._has_talked and not self.link.problem:
            with contextlib.suppress(UnavailableError):
                self.link.ask("DELETE", f"{protocol.CONVERSATIONS_PATH}/{self._client}")
        self.link.close()
