"""The address on which the dashboard listens for machines."""

import functools
import importlib.util
import ipaddress
import os
import re
import socket
import time
from dataclasses import dataclass

import psutil
from django.utils import timezone

from partitioner.errors import StagecutError
from webapp.jobs.models import stale_before
from webapp.machines.models import Listener

SETTING = "STAGECUT_MACHINES_ADDRESS"
DEFAULT_PORT = 7340


@dataclass(frozen=True)
class Address:
    """The gate has `port`, and Ray's head the next one."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def own_ip(self) -> str | None:
        """None unless it is this computer's."""
        ip = _resolved(self.host, time.monotonic() // 60)
        return ip if ip in own_ips() else None


@functools.lru_cache(4)
def _resolved(host: str, _minute: float) -> str | None:
    """Every heartbeat asks, and a name server may be slow."""
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError):
        return None


def own_ips() -> list[str]:
    """Those that another computer might reach."""
    found = (each for card in psutil.net_if_addrs().values() for each in card)
    return [e.address for e in found if e.family == socket.AF_INET and _is_reachable(e.address)]


def _is_reachable(host: str) -> bool:
    if not re.fullmatch(r"[\d.]+", host):
        return host.lower() != "localhost"
    try:
        ip = ipaddress.IPv4Address(host)
    except ValueError:
        return False
    return not (ip.is_loopback or ip.is_unspecified or ip.is_multicast)


def _invalid(cause: str) -> StagecutError:
    own = f" This computer has {', '.join(own_ips())}." if own_ips() else ""
    return StagecutError(
        "invalid_address",
        f"{cause} Give the IPv4 address or the name by which other computers reach the "
        f"dashboard's, as HOST or HOST:PORT.{own}",
    )


def parse(text: str) -> Address:
    found = re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9.-]{0,252})(?::([0-9]{1,5}))?", text.strip())
    if not found or not _is_reachable(found[1]):
        raise _invalid(f"Machines cannot join at '{text[:300]}'.")
    port = int(found[2] or DEFAULT_PORT)
    if not 1024 <= port < 65535:
        raise StagecutError(
            "invalid_address", f"Machines cannot join on port {port}. Choose 1024 to 65534."
        )
    return Address(found[1], port)


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("ray", "cryptography"))):
        raise StagecutError(
            "missing_extra",
            "Machines need Ray. Install Stagecut with the extra stagecut[cluster], and start it "
            "again.",
        )


def from_settings(must_be_own: bool = False) -> Address | None:
    if not (text := os.environ.get(SETTING)):
        return None
    address = parse(text)
    require_extra()
    if must_be_own and not address.own_ip():
        raise _invalid(f"'{address.host}' is not an address of this computer.")
    return address


def announce_settings() -> None:
    """For the processes that were started without the setting. It lapses unless repeated."""
    if address := from_settings():
        Listener.change(fixed=str(address), fixed_at=timezone.now())


def fixed(listener: Listener) -> Address | None:
    is_announced = listener.fixed_at is not None and listener.fixed_at > stale_before()
    return from_settings() or (parse(listener.fixed) if is_announced else None)


def current() -> Address | None:
    listener = Listener.current()
    return fixed(listener) or (parse(listener.chosen) if listener.chosen else None)


def required() -> Address:
    require_extra()
    if not (address := current()):
        example = next(iter(own_ips()), "HOST")
        raise StagecutError(
            "no_machines_address",
            "The dashboard has no address on which to listen for machines. Choose one on the "
            f"Machines page, or start it with --machines-address {example} ({SETTING}).",
        )
    return address


def choose(text: str) -> None:
    """An empty text stops the listening."""
    if address := fixed(Listener.current()):
        raise StagecutError(
            "wrong_state",
            f"The dashboard was started with the address {address}. Change --machines-address or "
            f"{SETTING}, and start it again.",
        )
    if text:
        require_extra()
    Listener.change(chosen=text and str(parse(text)))


def is_here() -> bool:
    """Whether the head runs, or is to run, on this computer."""
    address = current()
    return bool(address and address.own_ip())
