"""`python -m worker` starts a worker."""

import os
import signal
import sys
import threading

import click
import django


def _stop_when_stdin_closes() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


@click.command()
@click.option("--stop-with-stdin", is_flag=True, help="Stop when standard input closes.")
def main(stop_with_stdin: bool) -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")
    django.setup()
    from worker.app import run_worker

    if stop_with_stdin:
        threading.Thread(target=_stop_when_stdin_closes, daemon=True).start()
    run_worker()


if __name__ == "__main__":
    main()
