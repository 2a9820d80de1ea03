"""The entries that were made from one model's files."""

import contextlib
import functools
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Self

from partitioner.execution import caches
from partitioner.execution.reuse import digests, store, upkeep
from partitioner.execution.reuse.makers import code_digest
from partitioner.formats.base import Source
from partitioner.formats.parts import model_files
from partitioner.progress import Progress

# Every other field of a Source is a choice that may change what is made.
_NO_CHOICES = ("path", "name", "weights", "found", "notes", "holder")


class Shelf:
    """For one piece of work. Nothing is kept if the model's files change while that goes on."""

    def __init__(self, source: Source, progress: Progress) -> None:
        self._source, self._progress = source, progress
        self._opened_ns, self._has_grown = time.time_ns(), False
        self._signatures: dict[Path, tuple[int, ...]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_grown:
            upkeep.trim()

    def find(self, kind: str, key: object) -> store.Entry | None:
        place = self._place(kind, key)
        if not (place and (entry := store.find(place))):
            return None
        if self._digests(entry.facts["imported"]) != entry.facts["imported"]:
            store.discard(place)
            return None
        self._hold()
        return replace(entry, facts=entry.facts["made"])

    def keep(
        self,
        kind: str,
        key: object,
        facts: object,
        files: Mapping[str, Path],
        imported: Sequence[str],
        may_link: bool = False,
        known: Mapping[str, str] | None = None,
    ) -> None:
        """`imported` are the files of the user's code that ran to make it."""
        place, code = self._place(kind, key), self._digests(imported)
        if place and code is not None and self._is_unchanged(imported):
            stored = {"made": facts, "imported": code}
            self._has_grown |= store.keep(place, stored, files, may_link, known)
            self._hold()

    def _place(self, kind: str, key: object) -> Path | None:
        return self._folder and self._folder / f"{kind}-{digests.of_value((self._choices, key))}"

    @functools.cached_property
    def _folder(self) -> Path | None:
        if not caches.most_bytes():
            return None
        content = []
        try:
            for number, given in enumerate(self._paths()):
                for file in sorted(model_files(given)):
                    # A lone file is the same model under any name.
                    name = "" if file == given else str(file.relative_to(_folder_of(given)))
                    self._signatures[file] = digests.signature(file)
                    content.append((number, name, digests.identity(file, self._progress)))
        except (OSError, ValueError):
            return None  # whoever opens the model says what is wrong
        return upkeep.folder_of(self._source.holder) / digests.of_value(content)

    def _paths(self) -> list[Path]:
        source, found = self._source, self._source.found
        if found and found.converted:
            return [found.folders[-1]]
        return [path for path in (source.path, source.weights) if path]

    @functools.cached_property
    def _choices(self) -> str:
        source = self._source
        chosen = {f.name: getattr(source, f.name) for f in fields(source)}
        for name in _NO_CHOICES:
            del chosen[name]
        # These decide which files the modules' names stand for.
        import_path = [str(Path.cwd()), *sys.path] if source.modules else []
        return digests.of_value((chosen, import_path, code_digest(bool(source.modules))))

    def _digests(self, files: Sequence[str]) -> dict[str, str] | None:
        try:
            return {file: digests.of_file(Path(file), self._progress) for file in files}
        except OSError:
            return None

    def _is_unchanged(self, imported: Sequence[str]) -> bool:
        try:
            is_old = all(Path(file).stat().st_ctime_ns < self._opened_ns for file in imported)
            return is_old and all(digests.signature(f) == s for f, s in self._signatures.items())
        except OSError:
            return False

    def _hold(self) -> None:
        if self._folder and (holder := self._source.holder):
            with contextlib.suppress(OSError):
                upkeep.mark_of(self._folder, holder).touch()


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent
