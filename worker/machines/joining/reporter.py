"""Tells the gate how this machine fares, whatever else the script is busy with."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from .contact import UNREACHABLE, CannotJoinError, Contact, RefusedError

_PERIOD_SECONDS = 2
# Longer than the gate remembers a computer that has gone silent.
_TAKEOVER_SECONDS = 13


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        print(time.strftime("%H:%M:%S"), text, flush=True)


class Reporter:
    """`answer` is the gate's latest, and None while it is out of reach."""

    def __init__(self, ticket: str, holder: str, facts: Callable[[], dict[str, Any]]) -> None:
        self._gate, self._facts = Contact(ticket), facts
        self._report: dict[str, Any] = {"holder": holder}
        self._lock, self._due = threading.Lock(), threading.Event()
        self._refusal: RefusedError | None = None
        self._welcome_at, self._is_lost = time.monotonic(), False
        self.answer: dict[str, Any] | None = None
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    def tell(self, **changes: Any) -> None:
        self._report = self._report | changes
        self._due.set()

    def check(self) -> None:
        if self._refusal:
            raise self._refusal

    def leave(self, problem: str) -> None:
        self.tell(is_leaving=True, problem=problem, activity="", node="")
        with self._lock, contextlib.suppress(CannotJoinError, *UNREACHABLE):
            if self.answer:
                self._gate.ask("/report", self._report)

    def _keep_reporting(self) -> None:
        while not self._refusal:
            self._due.clear()
            with self._lock:
                if self._report.get("is_leaving"):
                    return
                self._send()
            is_joining = self.answer and self._report.get("node") and not self.answer["is_alive"]
            self._due.wait(_PERIOD_SECONDS / 4 if is_joining else _PERIOD_SECONDS)

    def _send(self) -> None:
        try:
            self.answer = self._gate.ask("/report", self._report | self._facts())
        except RefusedError as refusal:
            self.answer = None
            if refusal.status != 409 or time.monotonic() - self._welcome_at > _TAKEOVER_SECONDS:
                self._refusal = refusal
            return
        except UNREACHABLE as error:
            if not self._is_lost:
                say(f"Cannot reach the dashboard at {self._gate.address} ({error}). Still trying.")
            self.answer, self._is_lost = None, True
        else:
            if self._is_lost:
                say("The dashboard answers again.")
            self._is_lost = False
        self._welcome_at = time.monotonic()
