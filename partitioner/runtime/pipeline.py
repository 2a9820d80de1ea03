"""Reads a bundle's manifest and runs its stages in order."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .arrays import Feeds
from .feeding import Feeder
from .inputs import match_inputs
from .serving.link import UnavailableError
from .serving.remote import Remote
from .state import Carried, ports_given
from .streams import feeder_for
from .transfer import handed_on, received


class Pipeline:
    def __init__(
        self,
        folder: Path,
        engine_class: Callable[[str], Any],
        is_lazy: bool = False,
        remotes: Mapping[int, Remote] | None = None,
    ) -> None:
        """`remotes` are the stages that run elsewhere, by index. Their files need not be here."""
        self._folder, self._engine_class, self._remotes = folder, engine_class, remotes or {}
        self.manifest = json.loads((folder / "manifest.json").read_bytes())
        self.files = [folder / "manifest.json"]
        own = [n for n in range(len(self.manifest["stages"])) if n not in self._remotes]
        for stage in map(self.manifest["stages"].__getitem__, own):
            self.files += [folder / name for name in (stage["file"], *stage["companions"])]
        if "tokenizer" in self.manifest:
            self.files.append(folder / self.manifest["tokenizer"]["file"])
        self.state = Carried(self.manifest)
        self._engines: dict[int, Any] = {}
        for index in () if is_lazy else own:
            self.engine(index)

    def engine(self, index: int) -> Any:
        if index not in self._engines:
            stage = self.manifest["stages"][index]
            load = self._engine_class(stage["engine"])
            self._engines[index] = load(self._folder / stage["file"], stage["options"])
        return self._engines[index]

    def run_stage(self, index: int, values: Feeds) -> None:
        """Add one stage's outputs to `values`, which holds tensors by id."""
        if index in self._remotes:
            values.update(self._remotes[index].run(values))
            return
        stage = self.manifest["stages"][index]
        values.update(call_stage(self.engine(index), stage, self.manifest["tensors"], values))

    def __call__(self, arrays: Mapping[str, Any]) -> Feeds:
        return self.run(match_inputs(ports_given(self.manifest, arrays), arrays))

    def run(self, feeds: Feeds, state: Carried | None = None) -> Feeds:
        """The outputs by name, from the inputs by id.

        State that is left out is kept from call to call, here or in `state`, and is not among
        the outputs.
        """
        state = state or self.state
        kept = state.missing_from(feeds)
        values = {**feeds, **kept}
        for index in range(len(self.manifest["stages"])):
            try:
                self.run_stage(index, values)
            except UnavailableError:
                raise
            except Exception as error:  # each runtime has classes of its own
                raise RuntimeError(f"Stage {index + 1} failed: {error}") from error
        state.take(values, kept)
        return {p["name"]: values[p["id"]] for p in self.manifest["outputs"] if p["id"] in values}


def feeder_of(folder: Path, manifest: Mapping[str, Any], note: Callable[[str], None]) -> Feeder:
    file = folder / manifest["tokenizer"]["file"] if "tokenizer" in manifest else None
    return feeder_for(manifest, note, file.read_text("utf-8") if file else None)


def call_stage(
    engine: Any, stage: Mapping[str, Any], tensors: Mapping[str, Any], values: Mapping[str, Any]
) -> Feeds:
    inputs = [received(values[key], tensors[key]["dtype"]) for key in stage["inputs"]]
    return handed_on(stage, tensors, zip(stage["outputs"], engine(inputs), strict=True))
