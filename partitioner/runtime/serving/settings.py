"""How a server listens, and how much it takes."""

import re
from dataclasses import dataclass
from pathlib import Path

TOKEN_VARIABLE = "STAGECUT_SERVE_TOKEN"
LOOPBACK = "127.0.0.1"
DEFAULT_QUEUE = 64
DEFAULT_REQUEST_MB = 256


@dataclass(frozen=True)
class Settings:
    """`queue` requests may wait, beside those that are worked on. Port 0 is any free one."""

    host: str = LOOPBACK
    port: int = 0
    token: str | None = None
    certificate: Path | None = None
    key: Path | None = None
    queue: int = DEFAULT_QUEUE
    max_request_mb: int = DEFAULT_REQUEST_MB

    def __post_init__(self) -> None:
        check_token(self.token)
        if self.key and not self.certificate:
            raise ValueError("A key belongs to a certificate. Give that too.")


def check_token(token: str | None) -> None:
    """An empty one is mostly a variable that was not set, and must not leave a server open."""
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ValueError(
            "A token may hold only ASCII letters, digits and punctuation, with no spaces."
        )
