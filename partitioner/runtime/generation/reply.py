"""A model's answer to one prompt, as it comes."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from .scheduler import Request, Scheduler
from .text import TextStream


class Reply:
    """Iterate over it for pieces of text. `result` waits for the end."""

    def __init__(self, scheduler: Scheduler, request: Request, text: TextStream | None) -> None:
        self._scheduler, self._request, self._text = scheduler, request, text
        self._given = 0

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        request, pieces = self._request, self._text.pieces if self._text else []
        while self._given == len(pieces) and not request.end:
            self._scheduler.wait(request, len(request.tokens) + 1)
        if self._given == len(pieces):
            self._finish()
        if self._given == len(pieces):
            raise StopIteration
        self._given += 1
        return pieces[self._given - 1]

    def cancel(self) -> None:
        """Any thread may call this."""
        self._request.end = self._request.end or "cancelled"

    @property
    def token_count(self) -> int:
        return len(self._request.tokens)

    def _finish(self) -> None:
        self._scheduler.wait(self._request)
        if self._request.end == "failed":
            raise RuntimeError(self._request.failure)
        if self._text:
            self._text.finish()

    def result(self) -> dict[str, Any]:
        """`tokens` include a stop token. `tokens_per_second` counts from the first one on."""
        self._finish()
        request = self._request
        times, later = request.times, len(request.times) - 1
        return {
            "text": "".join(self._text.pieces) if self._text else "",
            "tokens": list(request.tokens),
            "finish_reason": request.end,
            "prompt_tokens": len(request.prompt),
            "reused_tokens": request.reused,
            "context": self._scheduler.context,
            "seed": request.choice[2] if request.choice[0] else None,
            "time_to_first_token_ms": 1e3 * (times[0] - request.started) if times else None,
            "tokens_per_second": later / (times[-1] - times[0]) if later > 0 else None,
            "stages": [
                {"prompt_ms": 1e3 * prompt, "token_ms": steps and 1e3 * steps / later}
                for prompt, steps in zip_longest(request.prompt_seconds, request.token_seconds)
            ],
        }
