"""What a front says of itself, for the API's schema."""

from typing_extensions import TypedDict


class RequestCounts(TypedDict):
    """Since it last started. `refused` were the client's fault, or found the queue full."""

    answered: int
    failed: int
    refused: int
    abandoned: int


class ServedLatency(TypedDict):
    p50: float | None
    p95: float | None


class ServedSecond(TypedDict):
    requests: int
    failed: int
    tokens: int
    latency_ms: float | None


class ServedStage(TypedDict):
    """Means for a call. `share` is its part of all the computing. `losses` counts its absences."""

    target: str
    machine: str | None
    problem: str | None
    losses: int
    share: float | None
    compute_ms: float | None
    transfer_ms: float | None
    bytes: float | None


class DeploymentFigures(TypedDict):
    """Rates are over 10 seconds, and times over 60. `history` ends with the last whole second."""

    name: str
    problem: str | None
    running: int
    waiting: int
    requests: RequestCounts
    requests_per_second: float
    tokens_per_second: float
    latency_ms: ServedLatency
    history: list[ServedSecond]
    stages: list[ServedStage]
