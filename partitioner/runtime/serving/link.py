"""Connections to a stage's server, and whether it is there."""

import contextlib
import http.client
import itertools
import socket
import ssl
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from .protocol import BUNDLE_HEADER, HEADER_LENGTH, Answer
from .shortcut import Shortcut

# A call may take as long as it likes, while the server answers other questions within this.
SILENCE_SECONDS = 15.0
_ASKING_SECONDS, _RETRYING_SECONDS = 2.0, 0.2
# Less than the server keeps an idle connection.
_IDLE_SECONDS = 30.0
_FAULTS = (OSError, http.client.HTTPException)

_Connection = http.client.HTTPConnection | Shortcut


class UnavailableError(RuntimeError):
    """A stage is away, and has not come back in time."""


class BrokenLinkError(UnavailableError):
    """The connection ended amid a call, which the stage may or may not have computed."""


@dataclass(frozen=True)
class Peer:
    """`authority` is a certificate in PEM, which is trusted in place of the system's.

    A stage on this computer takes its calls at the port `shortcut`.
    """

    url: str
    token: str | None = None
    authority: str | None = None
    shortcut: int | None = None


class _Route:
    """The connections to one peer."""

    def __init__(self, peer: Peer, bundle: str) -> None:
        self.peer, self._url = peer, urlsplit(peer.url)
        is_secure = self._url.scheme == "https"
        self._tls = ssl.create_default_context(cadata=peer.authority) if is_secure else None
        self._headers = {BUNDLE_HEADER: bundle}
        if peer.token:
            self._headers["Authorization"] = f"Bearer {peer.token}"
        # By method, since only calls take the shortcut.
        self._idle: dict[str, list[tuple[_Connection, float]]] = defaultdict(list)
        self._busy: set[_Connection] = set()
        self._lock, self._is_cut = threading.Lock(), False

    def ask(self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]) -> Answer:
        connection = self._take(method)
        try:
            if isinstance(connection, Shortcut):
                return connection.ask(body or b"", headers.get(HEADER_LENGTH))
            connection.sock.settimeout(None if method == "POST" else SILENCE_SECONDS)
            path = self._url.path.rstrip("/") + path
            connection.request(method, path, body, {**self._headers, **headers})
            response = connection.getresponse()
            return Answer(response.status, response.read(), response.getheader(HEADER_LENGTH))
        except BaseException:
            connection.close()
            raise
        finally:
            with self._lock:
                self._busy.discard(connection)
                if self._is_cut:
                    connection.close()
                elif connection.sock and connection.sock.fileno() >= 0:
                    self._idle[method].append((connection, time.monotonic()))

    def _take(self, method: str) -> _Connection:
        with self._lock:
            while self._idle[method]:
                connection, since = self._idle[method].pop()
                if time.monotonic() - since < _IDLE_SECONDS:
                    self._busy.add(connection)
                    return connection
                connection.close()
        connection = self._open(method)
        with self._lock:
            if self._is_cut:
                connection.close()
                raise ConnectionAbortedError
            self._busy.add(connection)
        return connection

    def _open(self, method: str) -> _Connection:
        if method == "POST" and self.peer.shortcut:
            return Shortcut(self.peer.shortcut, self.peer.token or "")
        where = self._url.netloc
        connection = (
            http.client.HTTPSConnection(where, timeout=SILENCE_SECONDS, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(where, timeout=SILENCE_SECONDS)
        )
        connection.connect()
        return connection

    def cut(self) -> None:
        """Calls that wait for an answer fail at once."""
        with self._lock:
            self._is_cut = True
            for connection, _ in itertools.chain(*self._idle.values()):
                connection.close()
            self._idle.clear()
            for held in filter(None, (connection.sock for connection in self._busy)):
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(held, socket.SHUT_RDWR)  # beneath TLS


class Link:
    """A thread keeps asking the server at `ready_path`. Any number of others may call it.

    While the stage is away, `problem` says why, and calls wait until `patience` seconds after it
    left. `breaks` counts how often it has left.
    """

    def __init__(self, label: str, bundle: str, ready_path: str, patience: float) -> None:
        self.label, self._bundle, self._ready_path = label, bundle, ready_path
        self._patience, self._changed = patience, threading.Condition()
        self._route: _Route | None = None
        self.problem: str | None = f"{label} is starting."
        self.left_at, self.breaks, self._is_closed = time.monotonic(), 0, False
        threading.Thread(target=self._watch, daemon=True).start()

    def connect(self, peer: Peer) -> None:
        """Once this returns, `problem` says whether the peer will do."""
        self._replace(route := _Route(peer, self._bundle), self.problem)
        self._probe(route)

    def leave(self, problem: str) -> None:
        """Until `connect` names another peer."""
        self._replace(None, problem)

    def ask(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        with self._changed:
            left = self.left_at + self._patience - time.monotonic()
            self._changed.wait_for(lambda: self._is_closed or not self.problem, left)
            if self.problem or (route := self._route) is None:
                raise UnavailableError(self.problem)
        try:
            answer = route.ask(method, path, body, headers or {})
        except _FAULTS as error:
            raise BrokenLinkError(self._fail(route, _cause(error))) from None
        if answer.status in (502, 503, 504):  # a proxy speaks for it
            raise BrokenLinkError(self._fail(route, answer.error))
        return answer

    def _replace(self, route: _Route | None, problem: str | None) -> None:
        with self._changed:
            if self._route:
                self._route.cut()
            if problem and not self.problem:
                self.left_at, self.breaks = time.monotonic(), self.breaks + 1
            self._route, self.problem = route, problem
            self._changed.notify_all()

    def _fail(self, route: _Route, cause: str) -> str:
        problem = f"{self.label} at {route.peer.url} cannot be used. {cause}"
        with self._changed:
            if route is self._route:
                self._replace(_Route(route.peer, self._bundle), problem)
            return self.problem or problem

    def _probe(self, route: _Route) -> None:
        try:
            answer = route.ask("GET", self._ready_path, None, {})
        except _FAULTS as error:
            self._fail(route, _cause(error))
            return
        if answer.status != 200:
            self._fail(route, answer.error)
            return
        with self._changed:
            if route is self._route and self.problem:
                self.problem = None
                self._changed.notify_all()

    def _watch(self) -> None:
        while not self._is_closed:
            with self._changed:
                self._changed.wait(_RETRYING_SECONDS if self.problem else _ASKING_SECONDS)
                route = self._route
            if route:
                self._probe(route)

    def close(self) -> None:
        self._is_closed = True
        self.leave(f"{self.label} has been stopped.")


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"Its certificate is not trusted: {error.verify_message}. Give it with --ca."
    if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
        return "It does not speak TLS. Use http://, or give the server a --certificate."
    if isinstance(error, TimeoutError):
        return f"It has been silent for {SILENCE_SECONDS:g} seconds. Check the network."
    if isinstance(error, ConnectionRefusedError):
        return "Nothing listens there. Check that it runs, and its --host and --port."
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return f"The connection failed: {cause}. Check that it runs, and whether it takes https://."
