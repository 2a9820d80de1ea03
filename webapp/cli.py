"""The `stagecut` command: the library's commands, and those that need the site."""

import os
from pathlib import Path

import click

from partitioner.cli.commands import cli
from partitioner.cli.console import fail
from partitioner.errors import StagecutError

_data_dir = click.option(
    "--data-dir", type=Path, metavar="DIR", help="Where the database and files live."
)


def _open_site(data_dir: Path | None) -> None:
    """Django loads here, and not with this module, so the other commands start without it."""
    if data_dir:
        os.environ["STAGECUT_DATA_DIR"] = str(data_dir.absolute())
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    import django

    django.setup()


@cli.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@_data_dir
def up(host: str, port: int, data_dir: Path | None) -> None:
    """Run the web server and a worker until Ctrl-C."""
    try:
        _open_site(data_dir)
        from webapp.serving import serve

        serve(host, port)
    except StagecutError as error:
        fail(error)


@cli.command()
@click.argument("user")
@click.option("--create-user", is_flag=True, help="Create the user, without a password.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@_data_dir
def token(user: str, create_user: bool, as_json: bool, data_dir: Path | None) -> None:
    """Print a new API token for USER."""
    try:
        _open_site(data_dir)
        from webapp.accounts.provisioning import issue_token
        from webapp.serving import migrate

        migrate()
        secret = issue_token(user, create_user)
    except StagecutError as error:
        fail(error, as_json)
    click.echo(f'{{"token": "{secret}"}}' if as_json else secret)


def main() -> None:
    cli(prog_name="stagecut")


if __name__ == "__main__":
    main()
