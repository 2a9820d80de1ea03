"""Talks to the Hub. Only the child that runs this has the token, and it opens no model."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, TypedDict

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.file_download import repo_folder_name
from tqdm import tqdm

from partitioner import limits
from partitioner.errors import StagecutError, is_disk_full, summarise
from partitioner.formats.archives import files_in
from partitioner.formats.checkpoints.layout import read_json, require_small
from partitioner.formats.hub.choosing import Choice, choose
from partitioner.formats.hub_names import HubName
from partitioner.progress import Progress
from partitioner.wording import byte_size

_UNREACHABLE = "hub_unreachable"
_TOKEN = "set HF_TOKEN, where Stagecut runs, to a token that may read it."


class Survey(TypedDict):
    """`sizes` are those of the files to fetch, in order. `cache` is the repository's, in the
    user's Hub cache."""

    commit: str
    sizes: dict[str, int]
    cache: str
    notes: list[str]


def survey(progress: Progress, name: HubName, folder: Path | None) -> Survey:
    """Without a `folder`, the little that this downloads goes to the user's Hub cache."""
    progress.update(0, f"Looking up {name.repo}")
    try:
        with _explained(name):
            return _survey_online(progress, name, folder)
    except StagecutError as error:
        if error.code != _UNREACHABLE:
            raise
        with contextlib.suppress(StagecutError, errors.RevisionResolutionError):
            return _survey_cached(name)
        raise


def _survey_online(progress: Progress, name: HubName, folder: Path | None) -> Survey:
    try:
        info = huggingface_hub.model_info(
            name.repo, revision=name.revision, timeout=constants.HF_HUB_ETAG_TIMEOUT
        )
    except errors.HfHubHTTPError as error:
        # A mirror may say no more than that.
        if type(error) is errors.HfHubHTTPError and error.response.status_code == 404:
            raise _no_revision(name) if name.revision else _no_repository(name) from None
        raise
    commit = info.sha or ""
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        raise ValueError("it names no commit")
    paths = (PurePosixPath(sibling.rfilename) for sibling in info.siblings or ())
    files = sorted(str(path) for path in paths if not path.is_absolute() and ".." not in path.parts)

    def size(file: str) -> int:
        progress.check()
        if (cached := _cache(name) / "snapshots" / commit / file).is_file():
            return cached.stat().st_size
        url = huggingface_hub.hf_hub_url(name.repo, file, revision=commit)
        return huggingface_hub.get_hf_file_metadata(url).size or 0

    def read(file: str) -> Any:
        require_small(size(file), file, name.repo)
        path = huggingface_hub.hf_hub_download(name.repo, file, revision=commit, local_dir=folder)
        return read_json(Path(path), name.repo)

    choice = choose(name, files, read)
    return _survey(name, commit, {file: size(file) for file in choice.files}, choice)


def _survey_cached(name: HubName) -> Survey:
    api = huggingface_hub.HfApi()
    commit = api.resolve_revision(name.repo, revision=name.revision, local_files_only=True).resolved
    snapshot = _cache(name) / "snapshots" / commit
    files = [str(path.relative_to(snapshot)) for path in files_in(snapshot)]
    choice = choose(name, files, lambda file: read_json(snapshot / file, name.repo))
    found = _survey(name, commit, {f: (snapshot / f).stat().st_size for f in choice.files}, choice)
    found["notes"].append("The Hub cannot be reached, so this is the copy in the cache.")
    return found


def _survey(name: HubName, commit: str, sizes: dict[str, int], choice: Choice) -> Survey:
    notes = [choice.note] if choice.note else []
    return {"commit": commit, "sizes": sizes, "cache": str(_cache(name)), "notes": notes}


def _cache(name: HubName) -> Path:
    root = Path(constants.HF_HUB_CACHE).expanduser().resolve()
    return root / repo_folder_name(repo_id=name.repo, repo_type="model")


def download(progress: Progress, name: HubName, sizes: dict[str, int], folder: Path | None) -> None:
    total, done = sum(sizes.values()), 0

    class Reporter(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

        def update(self, n: int = 1) -> None:
            nonlocal done
            done += n
            limits.check_model_size(name.repo, done)  # a server need not state a size
            amount = f"{byte_size(done)} of {byte_size(total)}"
            progress.update(done / max(total, 1), f"Downloading {name.repo}: {amount}")

        def update_transfer(self, _: int) -> None:
            """With this, Xet does not make a second bar that counts the same bytes."""
            progress.check()

        def set_transfer_postfix_str(self, *_: Any, **__: Any) -> None:
            pass

    with _explained(name):
        for file in sizes:
            huggingface_hub.hf_hub_download(
                name.repo, file, revision=name.revision, local_dir=folder, tqdm_class=Reporter
            )


@contextlib.contextmanager
def _explained(name: HubName) -> Iterator[None]:
    try:
        yield
    except StagecutError:
        raise
    except Exception as error:
        if is_disk_full(error):
            raise
        is_wrapped = isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__
        raise _explain(name, error.__cause__ or error if is_wrapped else error) from None


def _explain(name: HubName, error: BaseException) -> StagecutError:
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        detail = f"'{name.repo}' is gated. Accept its terms on its page, and {_TOKEN}"
        return StagecutError("hub_gated", detail)
    if isinstance(error, errors.RevisionNotFoundError):
        return _no_revision(name)
    if (
        isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError)
        or status == 403
    ):
        return _no_repository(name)
    if status == 401:
        return StagecutError("hub_gated", "The Hub refuses the token. Renew or unset HF_TOKEN.")
    if status == 404:
        detail = f"The Hub lacks a file that '{name.repo}' lists. Try another revision."
        return StagecutError("hub_not_found", detail)
    if isinstance(error, OSError) and error.filename:
        detail = f"Cannot write '{error.filename}': {error.strerror}. Check HF_HOME."
        return StagecutError("unwritable", detail)
    return StagecutError(
        _UNREACHABLE,
        f"'{name.repo}' cannot be fetched from the Hub: {_cause(error, status)}. Check the "
        "connection and try again, or download it elsewhere and give its folder.",
    )


def _cause(error: BaseException, status: int | None) -> str:
    if status:
        return f"it answers with the status {status}"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    # The text of any other may quote a header, and so the token, or a signed address.
    root = error
    while cause := root.__cause__ or root.__context__:
        root = cause
    if isinstance(root, OSError) and root.strerror:
        return summarise(OSError(root.strerror), 150).rstrip(".")
    return f"the request failed ({type(error).__name__})"


def _no_repository(name: HubName) -> StagecutError:
    detail = f"The Hub has no model '{name.repo}'. Check its name. If it is private, {_TOKEN}"
    return StagecutError("hub_not_found", detail)


def _no_revision(name: HubName) -> StagecutError:
    return StagecutError(
        "hub_not_found",
        f"'{name.repo}' has no revision '{name.revision}'. Give a branch, a tag or a commit of "
        "it, or leave that out.",
    )
