"""Keep a bundle's stages loaded, to call them again and again or to talk to them."""

import io
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, SkipValidation

from partitioner.data.samples import read_arrays
from partitioner.errors import StagecutError
from partitioner.execution.bundle.loaded import LoadedBundle
from partitioner.execution.bundle.manifest import Manifest, engines_of, read_manifest
from partitioner.execution.processes.resident import Resident
from partitioner.execution.processes.task import Task
from partitioner.files import PathLike
from partitioner.operations.base import Conversations
from partitioner.operations.load import Modules
from partitioner.operations.replies import Decoding, Reply, plain_prompt
from partitioner.operations.run import for_a_child
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.generation.generator import (
    DEFAULT_MAX_TOKENS,
    Prompt,
    generation_of,
    with_system,
)
from partitioner.spec import Options, Role, invalid


class Spec(Conversations):
    bundle: Annotated[PathLike, SkipValidation, Role.PYTHON_ONLY] = Field(kw_only=False)
    modules: Modules = ()
    progress: Annotated[Progress | None, SkipValidation, Role.PYTHON_ONLY] = None

    def check_load(self, manifest: Manifest) -> None:
        if self.context or self.streams:
            require_generation(manifest)
            most = manifest["generation"]["most_context"]
            if self.context and most and self.context > most:
                raise invalid(f"The model's context is {most:,} tokens at most. Lower `context`.")


class OpenBundle:
    """Its stages lie in the child process `pid`. Any number of threads may use it.

    It closes with its `with` block, once nothing refers to it, or as the program ends.
    """

    def __init__(self, manifest: Manifest, resident: Resident) -> None:
        self.manifest, self.pid, self._resident = manifest, resident.pid, resident
        self._close = weakref.finalize(self, resident.close)

    def __call__(self, /, *arrays: Any, **named: Any) -> Feeds:
        """The outputs by name, from the inputs in order, by name, or as one dict.

        State that is left out is kept from call to call.
        """
        if bool(arrays) == bool(named):
            raise invalid("Give the model's inputs either in order or by name.")
        is_whole = len(arrays) == 1 and not hasattr(arrays[0], "__array__")
        given = for_a_child(read_arrays(arrays[0] if is_whole else arrays or named))
        answer = self._resident.start(LoadedBundle.call, given).receive()
        with np.load(io.BytesIO(answer.payload)) as saved:
            return dict(saved)

    def reset(self) -> None:
        """The next call starts with a state of zeros, as the first did."""
        self._resident.start(LoadedBundle.reset).receive()

    def generate(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        raw: bool = False,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
    ) -> Reply:
        """A prompt is text, messages with their `role` and `content`, or token ids.

        It is greedy unless given a `temperature`, and applies the chat template unless `raw`.
        Replies that run at once are batched. For a chat, send all its messages each time: a prompt
        that begins as an earlier one did takes up that cache.
        """
        require_generation(self.manifest)
        drawing: Options = {"temperature": temperature, "top_p": top_p, "seed": seed}
        options = dict(
            Decoding(system=system, raw=raw, max_tokens=max_tokens, stop=stop, **drawing)
        )
        try:
            prompt = with_system(plain_prompt(prompt), options.pop("system"))
        except ValueError as error:
            raise invalid(str(error)) from None
        return Reply(self._resident.start(LoadedBundle.generate, prompt, options), self)

    @property
    def closed(self) -> bool:
        """Also if its process has died."""
        return self._resident.failure is not None

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def require_generation(manifest: Manifest) -> None:
    try:
        generation_of(manifest)
    except ValueError as error:
        raise StagecutError("cannot_generate", str(error)) from None


def run(spec: Spec) -> OpenBundle:
    """Load a bundle's stages, and keep them: call the result with arrays, or use its `generate`.

    For a language model, `context` and `streams` go over those that it was split with.
    """
    folder, progress = Path(spec.bundle).expanduser().absolute(), spec.progress or Progress()
    progress.update(0, "Loading the stages")
    manifest = read_manifest(folder)
    spec.check_load(manifest)
    opening = Task(LoadedBundle, folder, manifest, spec.context, spec.streams, spec.modules)
    closed = StagecutError("bundle_closed", "The bundle has been closed. Open it again.")
    label = "The bundle's process"
    return OpenBundle(
        manifest, Resident(label, opening.using(*engines_of(manifest)), progress, closed)
    )
