"""Decides which conversations take the next steps. It deals in tokens, and knows no text."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .rings import Ring
from .steps import Row, Step

# So that a request which itself brings a stage down cannot do so for ever.
_MOST_REPLAYS = 5


@dataclass(eq=False)
class Request:
    """A prompt and its new `tokens`, with the `times` at which they came.

    It ends with "stop", "length", "context", "cancelled" or "failed". `reused` tokens of the prompt
    were in a cache already. Each stage spent `prompt_seconds` on the rest, and `token_seconds` on
    the later steps, which it may have shared with other conversations.
    """

    prompt: list[int]
    max_tokens: int
    stop_tokens: Collection[int] = ()
    choice: tuple[float, float, int] = (0.0, 1.0, 0)
    # Is told each new token but a stop token, and says whether to stop there.
    on_token: Callable[[int], bool] | None = None
    tokens: list[int] = field(default_factory=list)
    started: float = field(default_factory=time.perf_counter)
    times: list[float] = field(default_factory=list)
    end: str | None = None
    failure: str | None = None
    reused: int = 0
    prompt_seconds: list[float] = field(default_factory=list)
    token_seconds: list[float] = field(default_factory=list)


@dataclass(eq=False)
class _Slot:
    """The stages' caches for one conversation, and the tokens that have been sent to them."""

    number: int
    tokens: list[int] = field(default_factory=list)
    unsent: list[int] = field(default_factory=list)
    request: Request | None = None
    in_flight: int = 0
    last_used: float = 0.0
    # A stage has lost its cache, so what is still in flight counts for nothing.
    is_lost: bool = False
    replays: int = 0


class Scheduler:
    """It has no thread: whoever waits for a token advances all conversations."""

    def __init__(self, ring: Ring, manifest: Mapping[str, Any], context: int, streams: int) -> None:
        self._ring, self._generation, self.context = ring, manifest["generation"], context
        # A recurrent state cannot go back to an earlier token.
        self._rewinds = all(entry["axis"] is not None for entry in manifest["state"])
        self._slots = [_Slot(number) for number in range(streams)]
        self._arrived: deque[Request] = deque()
        self._turn, self._is_advancing = threading.Condition(), False
        self._failure: str | None = None

    def submit(self, request: Request) -> Request:
        """It waits for its turn where all streams are taken."""
        if not request.prompt:
            raise ValueError(
                "The prompt has no tokens. Write something for the model to go on from."
            )
        if len(request.prompt) > self.context:
            raise ValueError(
                f"The prompt has {len(request.prompt):,} tokens, and the context holds "
                f"{self.context:,}. Shorten it, or start a new conversation."
            )
        self._arrived.append(request)
        return request

    def wait(self, request: Request, count: float = math.inf) -> None:
        """Until it has `count` tokens, or has ended. Any number of threads may wait."""

        def is_ready() -> bool:
            return bool(request.end) or len(request.tokens) >= count

        while True:
            with self._turn:
                self._turn.wait_for(lambda: is_ready() or not self._is_advancing)
                if is_ready():
                    return
                if self._failure:
                    request.failure, request.end = self._failure, "failed"
                    return
                self._is_advancing = True
            try:
                self._advance()
            except BaseException as error:  # steps may be lost, so nothing can follow
                self._failure = f"Generation was interrupted ({error!r}). Open the bundle again."
                raise
            finally:
                with self._turn:
                    self._is_advancing = False
                    self._turn.notify_all()

    def close(self) -> None:
        with self._turn:
            self._failure = "The bundle has been closed. Open it again."
            self._turn.wait_for(lambda: not self._is_advancing)
        self._ring.close()

    def _advance(self) -> None:
        for slot in self._slots:
            if slot.is_lost and not slot.in_flight:
                self._replay(slot)
            if slot.request and slot.request.end and not slot.in_flight:
                slot.request, slot.unsent, slot.last_used = None, [], time.perf_counter()
        while self._arrived and (free := [slot for slot in self._slots if not slot.request]):
            if not (request := self._arrived.popleft()).end:
                self._admit(request, free)
        self._send()
        if any(slot.in_flight for slot in self._slots):
            for step in self._ring.receive():
                with self._turn:  # so that a cancelled reply is never read with half a token
                    for row in step.rows:
                        self._record(row, step)

    def _replay(self, slot: _Slot) -> None:
        """The tokens so far rebuild the caches of all stages."""
        assert slot.request is not None
        slot.tokens, slot.unsent = [], [*slot.request.prompt, *slot.request.tokens]
        slot.is_lost, slot.replays = False, slot.replays + 1
        if not slot.request.tokens:
            slot.request.reused = 0

    def _admit(self, request: Request, free: Sequence[_Slot]) -> None:
        """A follow-up takes its conversation's cache. Another leaves those alone while it can."""
        shared = {slot: self._shared(slot.tokens, request.prompt) for slot in free}
        follows = [slot for slot in free if shared[slot] > 0.75 * len(slot.tokens)]
        slot = max(follows, key=shared.__getitem__, default=None)
        slot = slot or min(free, key=lambda each: each.last_used)
        request.reused = shared[slot]
        slot.request, slot.replays = request, 0
        slot.tokens, slot.unsent = (
            request.prompt[: request.reused],
            request.prompt[request.reused :],
        )

    def _shared(self, held: Sequence[int], prompt: Sequence[int]) -> int:
        """The prompt's last token is always computed, for its logits."""
        most = min(len(held), len(prompt) - 1)
        count = next((place for place in range(most) if held[place] != prompt[place]), most)
        return count if self._rewinds or count == len(held) else 0

    def _send(self) -> None:
        lanes, batching = self._ring.lanes, self._generation["batching"]
        active = [slot for slot in self._slots if slot.request and not slot.request.end]
        # As many groups as there are lanes keep all stages busy, and each as large as can be.
        most_rows = 1 if batching == "none" else math.ceil(len(active) / lanes)
        single: dict[int, list[Row]] = {}
        chunks = []
        for slot in active:
            while slot.unsent and slot.in_flight < lanes:
                row = self._next_row(slot)
                if len(row.tokens) == 1 and slot.in_flight == 1 and not slot.unsent:
                    single.setdefault(row.past if batching == "equal" else 0, []).append(row)
                else:
                    chunks.append(row)
        for rows in single.values():
            for start in range(0, len(rows), most_rows):
                self._ring.send(Step(rows[start : start + most_rows], most_rows=most_rows))
        for row in chunks:
            self._ring.send(Step([row], most_rows=most_rows))

    def _next_row(self, slot: _Slot) -> Row:
        assert slot.request is not None
        size = self._generation["chunk"]
        tokens, slot.unsent = slot.unsent[:size], slot.unsent[size:]
        row = Row(
            slot.number, len(slot.tokens), tokens, None if slot.unsent else slot.request.choice
        )
        slot.tokens += tokens
        slot.in_flight += 1
        return row

    def _record(self, row: Row, step: Step) -> None:
        slot = self._slots[row.slot]
        request = slot.request
        assert request is not None
        slot.in_flight -= 1
        if step.failure:
            slot.tokens, slot.unsent, slot.is_lost = [], [], True
            if not (request.end or (step.is_lost and slot.replays < _MOST_REPLAYS)):
                request.failure, request.end = step.failure, "failed"
        if request.end or slot.is_lost:
            return
        spent = request.token_seconds if request.tokens else request.prompt_seconds
        spent[:] = map(sum, zip(spent or [0.0] * len(row.seconds), row.seconds, strict=True))
        if row.token is None:
            return
        is_stop = row.token in request.stop_tokens
        is_stop = is_stop or bool(request.on_token and request.on_token(row.token))
        request.times.append(time.perf_counter())
        request.tokens.append(row.token)
        slot.replays = 0
        if is_stop:
            request.end = "stop"
        elif len(request.tokens) >= request.max_tokens:
            request.end = "length"
        elif len(slot.tokens) >= self.context:
            request.end = "context"
        else:
            slot.unsent = [row.token]
