"""A bundle's stages, in the child that keeps them loaded."""

import io
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError, is_out_of_memory, summarise
from partitioner.execution.bundle.inference import failing_as
from partitioner.execution.bundle.manifest import Manifest
from partitioner.execution.processes.residing import Caller
from partitioner.progress import Progress
from partitioner.runtime.arrays import save_arrays
from partitioner.runtime.engines import engine_class
from partitioner.runtime.generation.generator import Generator, Prompt
from partitioner.runtime.pipeline import Pipeline


class LoadedBundle:
    def __init__(
        self,
        _: Progress,
        folder: Path,
        manifest: Manifest,
        context: int | None,
        streams: int | None,
        modules: Sequence[str],
    ) -> None:
        self._turn = threading.Lock()
        remedy = "Check that their runtimes are installed, and that custom layers have `modules`."
        with failing_as("stage_failed", "The stages cannot be loaded", remedy):
            if "generation" not in manifest:
                self._pipeline = Pipeline(folder, partial(engine_class, modules=modules))
                return
            self._generator = Generator(folder, context, streams)
        # Calls with arrays borrow the generator's engines, so no weights are held twice.
        files = (folder / stage["file"] for stage in manifest["stages"])
        engines = dict(zip(files, self._generator.engines, strict=True))
        self._pipeline = Pipeline(folder, lambda _: lambda file, _: engines[file])

    def call(self, _: Caller, arrays: Mapping[str, Any]) -> bytes:
        """The outputs, as an .npz file."""
        saved = io.BytesIO()
        with self._turn, _explained("invalid_inputs"):
            save_arrays(saved, self._pipeline(arrays))
        return saved.getvalue()

    def reset(self, _: Caller) -> None:
        with self._turn:
            self._pipeline.state.reset()

    def generate(self, caller: Caller, prompt: Prompt, options: dict[str, Any]) -> dict[str, Any]:
        with _explained("invalid_prompt"):
            reply = self._generator.generate(prompt, **options)
            caller.on_cancel = reply.cancel
            if caller.is_cancelled:
                reply.cancel()
            caller.send("accepted")
            for piece in reply:
                caller.send("text", piece)
            return reply.result()


@contextmanager
def _explained(code: str) -> Iterator[None]:
    """In the runtime, a user's mistake is a ValueError and a stage's failure a RuntimeError."""
    try:
        yield
    except ValueError as error:
        raise StagecutError(code, str(error)) from None
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        remedy = "Check the inputs, or choose another target for the stage."
        raise StagecutError("stage_failed", f"{summarise(error).rstrip('.')}. {remedy}") from None
