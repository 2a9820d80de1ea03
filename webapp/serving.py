"""The web server, alone or with a worker beside it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator

import click
import uvicorn
from django.conf import settings
from django.db import connection
from filelock import FileLock, Timeout
from uvicorn.supervisors import Multiprocess

from partitioner.errors import StagecutError
from webapp.accounts.provisioning import first_account_path
from webapp.database import migrated
from webapp.jobs.broker import prepare_broker
from webapp.machines.addresses import announce_settings

_WORKER_GRACE_SECONDS = 8


def serve(host: str, port: int, *, with_worker: bool, processes: int = 1) -> None:
    with contextlib.ExitStack() as stack:
        if with_worker:
            stack.enter_context(_only_server())
        listener = stack.enter_context(_listening(host, port))
        with migrated():
            prepare_broker()
            if with_worker:
                announce_settings()
            setup_path = first_account_path(os.environ.get("STAGECUT_ADMIN_PASSWORD"))
        connection.close()
        shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
            host, f"[{host}]" if ":" in host else host
        )
        settings.ALLOWED_HOSTS.append(shown)
        os.environ["STAGECUT_ALLOWED_HOSTS"] = ",".join(settings.ALLOWED_HOSTS)
        address = f"http://{shown}:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            "webapp.asgi:application",
            log_config=None,
            lifespan="off",
            timeout_graceful_shutdown=2,
            # Outlasts the idle time of clients and proxies, so none reuses a closed connection.
            timeout_keep_alive=75,
            timeout_worker_healthcheck=60,
            workers=processes,
            # Events are small, and compressing each for each socket costs more than it saves.
            ws_per_message_deflate=False,
            forwarded_allow_ips=settings.TRUSTED_PROXIES,
        )
        click.echo(f"Stagecut is at {address}/ with its data in {settings.DATA_DIR}")
        if setup_path:
            click.echo(f"Create the first account with this one-time link: {address}{setup_path}")
        click.echo("Press Ctrl-C to stop.")
        # uvicorn raises the signal again once it has stopped, and the worker must still be ended.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        if with_worker:
            stack.enter_context(_worker())
        if processes > 1:
            Multiprocess(config, sockets=[listener]).run()
        else:
            uvicorn.Server(config).run([listener])


@contextlib.contextmanager
def _only_server() -> Iterator[None]:
    lock = FileLock(settings.DATA_DIR / "up.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StagecutError(
            "already_running",
            f"Stagecut is already running on the data folder '{settings.DATA_DIR}'. Stop that one, "
            "or choose another folder with --data-dir.",
        ) from None
    try:
        yield
    finally:
        lock.release()


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise StagecutError(
            "port_unavailable",
            f"Cannot listen on {host} port {port}: {os.strerror(error.errno or 0).lower()}. "
            "Choose another with --port or --host.",
        ) from None
    # Accepted sockets inherit this. Without it, each small response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.contextmanager
def _worker() -> Iterator[None]:
    """Keep one worker running. It stops when its standard input closes, as it does if we die."""
    stopping = threading.Event()

    def supervise() -> None:
        while not stopping.is_set():
            command = [sys.executable, "-Pm", "worker", "--stop-with-stdin"]
            with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as worker:
                while worker.poll() is None and not stopping.wait(0.2):
                    pass
                try:
                    worker.communicate(timeout=_WORKER_GRACE_SECONDS)
                except subprocess.TimeoutExpired:
                    worker.kill()
            stopping.wait(1)

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stopping.set()
        supervisor.join()
