"""The `stagecut` command: the library's commands, and those that need the site."""

import functools
import gc
import json
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from partitioner.cli import caching
from partitioner.cli.commands import cli
from partitioner.cli.console import fail
from partitioner.errors import StagecutError

Command = Callable[..., Any]
_host = click.option("--host", default="127.0.0.1", show_default=True)
_port = click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_machines_address = click.option(
    "--machines-address",
    metavar="HOST[:PORT]",
    help="Listen there for machines that join. Also STAGECUT_MACHINES_ADDRESS.",
)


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
@_machines_address
@_with_site
def up(host: str, port: int, machines_address: str | None) -> None:
    """Run the web server and a worker until Ctrl-C."""
    from webapp.serving import serve

    _listen_for_machines(machines_address, must_be_own=True)
    serve(host, port, with_worker=True)


def _listen_for_machines(address: str | None, must_be_own: bool) -> None:
    from webapp.machines import addresses

    if address:
        os.environ[addresses.SETTING] = address
    addresses.from_settings(must_be_own)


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
@_machines_address
@_with_site
def worker(check: bool, machines_address: str | None) -> None:
    """Run a worker alone."""
    from webapp.database import migrated
    from webapp.jobs.models import Worker

    if check:
        sys.exit(not Worker.online().filter(name__startswith=f"{socket.gethostname()}:").exists())
    # Workers on several computers may share the setting.
    _listen_for_machines(machines_address, must_be_own=bool(machines_address))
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
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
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


cli.add_command(caching.command)


@cli.group()
def machines() -> None:
    """Add, list and remove the computers that run stages for the dashboard."""


@machines.command("add")
@click.argument("name")
@click.option("--renew", is_flag=True, help="It exists. Its old line loses its access.")
@_json
@_with_site
def add_machine(name: str, renew: bool, as_json: bool) -> None:
    """Print the line to run on the computer NAME. It is shown only once."""
    from webapp.database import migrated
    from webapp.machines import roster

    with migrated():
        if renew:
            line = roster.renew(machine := roster.named(name))
        else:
            machine, line = roster.add(name)
    click.echo(json.dumps({"id": machine.pk, "name": name, "join": line}) if as_json else line)


@machines.command("list")
@_json
@_with_site
def list_machines(as_json: bool) -> None:
    """Show each machine's state, cores, memory, link and runtimes."""
    from webapp.database import migrated
    from webapp.machines.models import Machine
    from webapp.machines.serializers import JoinedMachineSerializer
    from webapp.machines.text import listing

    with migrated():
        found = [JoinedMachineSerializer(machine).data for machine in Machine.objects.all()]
    click.echo(json.dumps({"machines": found}) if as_json else listing(found))


@machines.command("remove")
@click.argument("name")
@_json
@_with_site
def remove_machine(name: str, as_json: bool) -> None:
    """End the access of the machine NAME. The others rejoin by themselves."""
    from webapp.database import migrated
    from webapp.machines import roster

    with migrated():
        roster.remove(roster.named(name))
    click.echo(json.dumps({"removed": name}) if as_json else f"Removed {name}.")


@cli.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@_with_site
def manage(arguments: tuple[str, ...]) -> None:
    """Run a Django command, such as changepassword, where there is no manage.py."""
    from django.core.management import execute_from_command_line

    execute_from_command_line(["stagecut manage", *arguments])


def main() -> None:
    gc.freeze()  # so that no collection walks all that was imported, least of all at exit
    cli(prog_name="stagecut")


if __name__ == "__main__":
    main()
