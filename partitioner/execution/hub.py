"""Fetches a model from the Hub, in children, so that cancelling ends it at once."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from partitioner import limits
from partitioner.deferred import Deferred
from partitioner.execution import caches
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import R, Task
from partitioner.formats import hub_names
from partitioner.formats.hub_names import HubName
from partitioner.progress import Progress

if TYPE_CHECKING:
    from partitioner.formats.hub import client
else:
    client = Deferred("partitioner.formats.hub.client")

# What huggingface_hub and its connections go by. No other child gets the token.
_SETTINGS = (
    *("HF_", "HUGGINGFACE_", "HUGGING_FACE_HUB_TOKEN", "TRANSFORMERS_OFFLINE", "XDG_CACHE_HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_"),
)
_FORCED = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_DEBUG": "0"}

_CheckSize = Callable[[int], None]


@dataclass(frozen=True)
class Fetched:
    """`name` has the full commit. `notes` say which files were chosen, where that was open."""

    folder: Path
    name: HubName
    notes: tuple[str, ...] = ()


def fetch(
    name: HubName,
    progress: Progress,
    within: Path | None = None,
    check_size: _CheckSize = lambda _: None,
) -> Fetched:
    """With `within`, into a new folder there. Otherwise the folder has links to the Hub's cache.

    `check_size` hears of the model's bytes before any are downloaded, and may raise.
    """
    hub_names.require_enabled()
    if within is None:
        with caches.taking_turns(caches.place("hub", name.repo), progress):
            return _fetch(name, progress, None, check_size)
    folder = Path(tempfile.mkdtemp(prefix="hub-", dir=within))
    try:
        return _fetch(name, progress, folder, check_size)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _fetch(
    name: HubName, progress: Progress, folder: Path | None, check_size: _CheckSize
) -> Fetched:
    survey = _online(progress, name, client.survey, name, folder)
    sizes, cache = survey["sizes"], Path(survey["cache"])
    pinned, snapshot = (
        replace(name, revision=survey["commit"]),
        cache / "snapshots" / survey["commit"],
    )
    missing = {file: size for file, size in sizes.items() if not (snapshot / file).is_file()}
    limits.check_model_size(name.repo, sum(sizes.values()))
    check_size(sum(sizes.values()))
    if needed := sum((sizes if folder else missing).values()):
        limits.require_space(folder or cache, needed, f"Downloading '{name.repo}'")
    if missing:
        _download(progress, pinned, missing, folder, cache)
    if folder:
        shutil.rmtree(folder / ".cache", ignore_errors=True)
        for file in sizes.keys() - missing.keys():
            progress.check()
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(snapshot / file, folder / file)
    else:
        folder = _linked(snapshot, list(sizes))
        _remember(cache, name.revision or "main", survey["commit"])
    return Fetched(folder, pinned, tuple(survey["notes"]))


def _download(
    progress: Progress, name: HubName, sizes: dict[str, int], folder: Path | None, cache: Path
) -> None:
    """A child that is ended leaves half a file, which huggingface_hub never takes up again."""
    earlier = set(cache.glob("blobs/*.incomplete"))
    try:
        _online(progress, name, client.download, name, sizes, folder)
    except BaseException:
        for path in () if folder else set(cache.glob("blobs/*.incomplete")) - earlier:
            path.unlink(missing_ok=True)
        raise


def _linked(snapshot: Path, files: list[str]) -> Path:
    """A snapshot may also hold other models of the repository."""
    folder = caches.place("hub", (str(snapshot), files))
    for file in files:
        if not (folder / file).is_symlink():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).symlink_to(snapshot / file)
    return folder


def _remember(cache: Path, revision: str, commit: str) -> None:
    """As huggingface_hub does for a branch, so that the copy is found without a network."""
    ref = cache / "refs" / revision
    if revision != commit and not (ref.is_file() and ref.read_text() == commit):
        ref.parent.mkdir(parents=True, exist_ok=True)
        ref.write_text(commit)


def _online(progress: Progress, name: HubName, work: Callable[..., R], *args: Any) -> R:
    settings = {key: v for key, v in os.environ.items() if key.upper().startswith(_SETTINGS)}
    task = Task(_with_settings, settings | _FORCED, work, *args)
    return call(progress, f"Fetching '{name.repo}'", task)


def _with_settings(
    progress: Progress, settings: dict[str, str], work: Callable[..., R], *args: Any
) -> R:
    """huggingface_hub reads them when it is imported, which `work` does."""
    os.environ.update(settings)
    return work(progress, *args)
