"""The `stagecut` command: the library's commands, and those that need the site."""

import functools
import json
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from partitioner.cli.commands import cli
from partitioner.cli.console import fail
from partitioner.errors import StagecutError

Command = Callable[..., Any]
_host = click.option("--host", default="127.0.0.1", show_default=True)
_port = click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def _with_site(command: Command) -> Command:
    """Django loads here, and not with this module, so the other commands start without it."""

    @click.option("--data-dir", type=Path, metavar="DIR", help="Where the database and files live.")
    @functools.wraps(command)
    def run(data_dir: Path | None, **options: Any) -> None:
        if data_dir:
            os.environ["STAGECUT_DATA_DIR"] = str(data_dir.absolute())
        os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
        import django

        try:
            django.setup()
            command(**options)
        except StagecutError as error:
            fail(error, options.get("as_json", False))

    return run


@cli.command()
@_host
@_port
@_with_site
def up(host: str, port: int) -> None:
    """Run the web server and a worker until Ctrl-C."""
    from webapp.serving import serve

    serve(host, port, with_worker=True)


@cli.command()
@_host
@_port
@click.option("--processes", default=1, show_default=True, type=click.IntRange(1, 64))
@_with_site
def web(host: str, port: int, processes: int) -> None:
    """Run the web server alone."""
    from webapp.serving import serve

    serve(host, port, with_worker=False, processes=processes)


@cli.command()
@click.option("--check", is_flag=True, help="Start none. Exit 0 if one on this machine is alive.")
@_with_site
def worker(check: bool) -> None:
    """Run a worker alone."""
    from webapp.database import migrated
    from webapp.jobs.models import Worker

    if check:
        sys.exit(not Worker.online().filter(name__startswith=f"{socket.gethostname()}:").exists())
    with migrated():
        pass
    os.execv(sys.executable, [sys.executable, "-Pm", "worker"])


@cli.command()
@click.argument("user")
@click.option("--create-user", is_flag=True, help="Create the user, without a password.")
@_json
@_with_site
def token(user: str, create_user: bool, as_json: bool) -> None:
    """Print a new API token for USER."""
    from webapp.accounts.provisioning import issue_token
    from webapp.database import migrated

    with migrated():
        secret = issue_token(user, create_user)
    click.echo(json.dumps({"token": secret}) if as_json else secret)


@cli.command()
@click.option(
    "--older-than", default=30.0, show_default=True, type=click.FloatRange(0, 36500), metavar="DAYS"
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@_json
@_with_site
def prune(older_than: float, dry_run: bool, as_json: bool) -> None:
    """Delete old jobs' downloads and checkpoints, and files that nothing names."""
    from webapp.database import migrated
    from webapp.library import pruning

    with migrated():
        report = pruning.prune(older_than, dry_run)
    verb = "Would free" if dry_run else "Freed"
    click.echo(json.dumps(report) if as_json else f"{verb} {report['bytes'] / 1e6:,.1f} MB.")


@cli.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@_with_site
def manage(arguments: tuple[str, ...]) -> None:
    """Run a Django command, such as changepassword, where there is no manage.py."""
    from django.core.management import execute_from_command_line

    execute_from_command_line(["stagecut manage", *arguments])


def main() -> None:
    cli(prog_name="stagecut")


if __name__ == "__main__":
    main()
