"""Keeps this computer in the dashboard's cluster, until Ctrl-C or its removal."""

import argparse
import contextlib
import json
import os
import secrets
import signal
import sys
import time
from pathlib import Path
from typing import Any

from . import facts, link, packages
from .contact import UNREACHABLE, CannotJoinError, Contact
from .node import Node
from .reporter import Reporter, say

_START_SECONDS = 180
_MOST_PAUSE_SECONDS = 30


class _OutdatedError(Exception):
    """The dashboard now has another script, or other packages."""


def run(order: dict[str, Any], options: argparse.Namespace) -> None:
    # Stages have no use for the secret.
    ticket = os.environ.pop("STAGECUT_JOIN")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    try:
        Member(ticket, order, options).run()
    except KeyboardInterrupt:
        say("Left. The same line joins again.")
    except CannotJoinError as error:
        sys.exit(f"{error}\nThis machine's files are in {options.folder}.")
    except _OutdatedError:
        say("The dashboard has been upgraded. Starting again.")
        arguments = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, os.environ | {"STAGECUT_JOIN": ticket})


class Member:
    def __init__(self, ticket: str, order: dict[str, Any], options: argparse.Namespace) -> None:
        self._ticket, self._order, self._options = ticket, order, options
        self._folder: Path = options.folder
        self._node: Node | None = None
        limit = facts.memory_limit(options.memory)
        self._lent = None if limit is None else max(0, limit - facts.RAY_BYTES)
        # The same after a kill or a reboot, so that the gate lets it straight back in.
        if not (holder := self._folder / "holder").exists():
            holder.write_text(secrets.token_hex(16))
        self._reporter = Reporter(ticket, holder.read_text(), self._facts)
        self._measured = 0

    def _facts(self) -> dict[str, Any]:
        node = self._node
        memory = facts.memory(self._lent, node.processes() if node else ())
        return {"facts": {"cores": facts.cores(), "processor": facts.processor(), **memory}}

    def _doing(self, activity: str) -> None:
        say(f"{activity}.")
        self._reporter.tell(activity=activity)

    def run(self) -> None:
        problem = ""
        try:
            self._stay(self._prepare())
        except CannotJoinError as error:
            problem = str(error)
            raise
        finally:
            self._reporter.leave(problem)

    def _prepare(self) -> str:
        self._answer()
        if self._lent == 0:
            raise CannotJoinError(
                f"Ray alone takes {facts.RAY_BYTES // 10**6} MB, which leaves nothing for stages. "
                "Allow more, with --memory or the container's limit."
            )
        self._doing("Looking for Ray and the engines")
        wanted = self._order["packages"], self._options.tensorflow
        python = packages.provide(self._folder, *wanted, self._doing)
        self._reporter.tell(runtimes=python.runtimes(self._order["runtimes"]))
        return python.path

    def _stay(self, python: str) -> None:
        pause = 0
        while True:
            with contextlib.suppress(*UNREACHABLE):
                if not self._measured:
                    self._answer()
                    self._doing("Measuring the link")
                    self._measure()
                if problem := self._take_part(python, self._admission()):
                    say(problem)
                self._reporter.tell(problem=problem)
                pause = min(2 * pause + 1, _MOST_PAUSE_SECONDS) if problem else 0
            time.sleep(pause + 0.2)

    def _answer(self) -> dict[str, Any]:
        while not (answer := self._latest()):
            time.sleep(0.1)
        return answer

    def _latest(self) -> dict[str, Any] | None:
        self._reporter.check()
        if (answer := self._reporter.answer) and answer["edition"] != self._order["edition"]:
            raise _OutdatedError
        return answer

    def _measure(self) -> None:
        figures = link.measure(self._ticket)
        self._measured += 1
        self._reporter.tell(link=figures)

    def _admission(self) -> dict[str, Any]:
        if not self._answer()["head"]:
            self._doing("Waiting for the dashboard to start Ray")
        while not self._answer()["head"]:
            self._reporter.tell()
            time.sleep(0.5)
        with contextlib.closing(Contact(self._ticket)) as gate:
            admission: dict[str, Any] = gate.ask("/admission", {})
        if gate.own_ip != admission["ip"]:
            raise CannotJoinError(
                f"This computer has the address {gate.own_ip}, but the dashboard sees it as "
                f"{admission['ip']}, and must be able to call it. Put both on one network or VPN, "
                "with no NAT between them. Give a container the host's network."
            )
        return admission

    def _take_part(self, python: str, admission: dict[str, Any]) -> str:
        """Runs one node for as long as it is of use. Returns what went wrong, if anything did."""
        name = f"{self._order['name']}/{secrets.token_hex(4)}"
        flags = (
            *(f"--address={admission['address']}", f"--node-ip-address={admission['ip']}"),
            *(f"--node-name={name}", f"--resources={json.dumps(admission['resources'])}"),
        )
        environment = os.environ | packages.QUIET | {"STAGECUT_MACHINE_FOLDER": str(self._folder)}
        if self._lent:
            environment["STAGECUT_MACHINE_MEMORY"] = str(self._lent)
        self._doing("Starting Ray")
        try:
            node = Node(python, self._folder, admission["credentials"], flags, environment)
        except OSError as error:
            return f"Ray cannot be started: {error}."
        try:
            self._node = node
            self._reporter.tell(node=name)
            return self._watch(node, name, admission["head"])
        finally:
            self._reporter.tell(node="")
            self._node = None
            node.stop()

    def _watch(self, node: Node, name: str, head: str) -> str:
        began, was_alive, was_cut_off, heeded = time.monotonic(), False, False, None
        while not node.has_ended:
            time.sleep(0.1)
            if not (answer := self._latest()):
                was_cut_off = True
                continue
            if answer["head"] != head:
                say("The dashboard has restarted Ray. Joining again.")
                return ""
            is_alive = answer["is_alive"] and answer["node"] == name
            if is_alive and not was_alive:
                say(f"Joined as '{self._order['name']}'. Press Ctrl-C to leave.")
                self._reporter.tell(problem="", activity="")
                was_alive, began = True, time.monotonic()
            if was_alive and not is_alive:
                break
            if not was_alive and time.monotonic() - began > _START_SECONDS:
                return f"Ray did not start in time. {self._firewall()}"
            if answer["measure"] and answer is not heeded:
                with contextlib.suppress(*UNREACHABLE):
                    self._measure()
                heeded = self._reporter.answer
        if not was_alive:
            return f"Ray did not start: {node.last_words()} Its output is in {node.log} there."
        if not was_cut_off and time.monotonic() - began < 30:
            return f"Ray lost this machine soon after it joined. {self._firewall()}"
        say("Ray has lost this machine. Joining again.")
        return ""

    def _firewall(self) -> str:
        return (
            "A firewall must let it and the dashboard's computer reach all of each other's ports."
        )
