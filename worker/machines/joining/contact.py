"""The machine's end of the gate."""

import hashlib
import http.client
import json
import ssl
from typing import Any

# Whatever a network that comes and goes can raise.
UNREACHABLE = (OSError, http.client.HTTPException)


class CannotJoinError(Exception):
    """Trying again would not help. It says what would."""


class RefusedError(CannotJoinError):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Contact(http.client.HTTPSConnection):
    """Trusts one certificate, by its fingerprint. For one thread."""

    def __init__(self, ticket: str, timeout: float = 5) -> None:
        self.address, self._fingerprint, self._secret = ticket.split("/")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        super().__init__(self.address, timeout=timeout, context=context)
        self.own_ip = ""

    def connect(self) -> None:
        super().connect()
        if hashlib.sha256(self.sock.getpeercert(True) or b"").hexdigest() != self._fingerprint:
            self.close()
            raise ConnectionError("another server answers there")
        self.own_ip = self.sock.getsockname()[0]

    def send_bytes(self, method: str, path: str, body: bytes | None = None) -> bytes:
        try:
            self.request(method, path, body, {"Authorization": f"Bearer {self._secret}"})
            response = self.getresponse()
            answer = response.read()
        except UNREACHABLE:
            self.close()
            raise
        if response.status >= 500:
            raise ConnectionError(answer.decode())
        if response.status != 200:
            raise RefusedError(response.status, answer.decode())
        return answer

    def ask(self, path: str, question: object) -> Any:
        return json.loads(self.send_bytes("POST", path, json.dumps(question).encode()))
