"""What every command shares: its progress bar, its output and its way of failing."""

import json
import signal
import sys
from collections.abc import Callable
from typing import Any

import click
from tqdm import tqdm

from partitioner.cli.options import with_flags
from partitioner.cli.outputs import check_outputs
from partitioner.cli.text import show
from partitioner.errors import StagecutError, disk_full, is_disk_full
from partitioner.operations import JOBS, cuts, generate, load, predict, serve, ship
from partitioner.progress import Progress
from partitioner.runtime import answers
from partitioner.spec import Options, Spec

_SPECS: list[type[Spec]] = [load.Spec, *(operation.Spec for operation in JOBS.values())]
_SPECS += [predict.Spec, generate.Spec, serve.Spec, ship.Spec, cuts.Spec]
# These say that the work went wrong. Any other failure says that the request did.
_FAILURES = (
    "verification_failed",
    "stage_failed",
    "process_failed",
    "process_died",
    "loss_diverged",
    "process_hung",
    "neighbour_lost",
    "node_lost",
)


class ConsoleProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        layout = "{percentage:3.0f}% |{bar:24}| {desc}"
        self.bar = tqdm(total=1.0, bar_format=layout, leave=False, disable=None, file=sys.stderr)
        self._noted: set[str] = set()

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "progress":
            self.bar.n = data["progress"]
            self.bar.set_description_str(printable(data["message"]))
        elif kind == "figure":
            self.bar.write(printable(data["message"]), file=sys.stderr)
        elif kind == "notice" and (line := f"Note: {data['message']}") not in self._noted:
            self._noted.add(line)
            self.bar.write(printable(line), file=sys.stderr)

    def without_noted(self, text: str) -> str:
        """A result may list notes that were shown as they came up."""
        return "\n".join(line for line in text.split("\n") if line not in self._noted)


def printable(text: str) -> str:
    return answers.printable(with_flags(text, _SPECS))


def fail(error: StagecutError, as_json: bool = False) -> None:
    if as_json:
        click.echo(json.dumps({"code": error.code, "detail": with_flags(error.detail, _SPECS)}))
    click.echo(printable(f"Error: {error.detail}"), err=True)
    sys.exit(1 if error.code in _FAILURES else 2)


def _explain(error: OSError) -> StagecutError:
    if is_disk_full(error):
        return disk_full(error.filename)
    if error.filename is None:
        return StagecutError("unwritable", f"A file could not be read or written: {error}.")
    detail = f"Cannot use '{error.filename}': {error.strerror}. Check the path."
    return StagecutError("unwritable", detail)


def make_command(
    name: str,
    spec: type[Spec],
    parameters: list[click.Parameter],
    work: Callable[[Options, Progress], Any],
) -> click.Command:
    """A command that has `--json` and a progress bar, and prints what `work` returns, if any."""

    def run(as_json: bool, **values: Any) -> None:
        # Unwinding ends the children and removes what is half written.
        for ending in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(ending) is not signal.SIG_IGN:  # as under nohup
                signal.signal(ending, lambda number, _: sys.exit(128 + number))
        progress, result = ConsoleProgress(), None
        try:
            with progress.bar:
                check_outputs(spec, values)
                result = work(values, progress)
        except StagecutError as error:
            fail(error, as_json)
        except OSError as error:
            fail(_explain(error), as_json)
        if result is not None and as_json:
            click.echo(json.dumps(result))
        elif result is not None:
            click.echo(printable(progress.without_noted(show(name, result))))

    json_flag = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object.")
    return click.Command(name, callback=run, params=[*parameters, json_flag], help=spec.__doc__)
