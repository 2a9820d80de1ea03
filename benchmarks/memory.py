"""The private memory that it takes to read and to split a large ONNX model."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

import partitioner
from benchmarks.goals import at_most
from benchmarks.large_onnx import write_decoder
from partitioner.formats.onnx import weights_file

STAGECUT = Path(sys.executable).with_name("stagecut")
GOAL = 0.5
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each with its width, its blocks, whether it is one file, and a cap on each process's memory.
MODELS = ((1024, 10, True, None), (1024, 10, False, None), (2048, 29, False, 3 * 10**9))


def peak_private_bytes(command: Sequence[str | os.PathLike[str]], cap: int | None = None) -> int:
    """The largest sum over a command's processes of the memory that no file backs.

    It is polled. Pages that forked processes share count for each. `cap` is as `ulimit -d`.
    """

    def limit() -> None:
        if cap:
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

    peak = 0
    with (
        tempfile.TemporaryDirectory() as cache,  # an empty one, so that all the work is done
        psutil.Popen(
            list(command),
            stdout=subprocess.DEVNULL,
            preexec_fn=limit,
            env={**os.environ, "STAGECUT_CACHE_DIR": cache},
        ) as root,
    ):
        while root.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(map(_private_bytes, [root, *root.children(recursive=True)])))
            time.sleep(0.005)
    if root.returncode:
        raise subprocess.CalledProcessError(root.returncode, command)
    return peak


def _private_bytes(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.NoSuchProcess:
        return 0
    return int(memory.rss - memory.shared)


def main() -> None:
    for width, blocks, is_one_file, cap in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "decoder.onnx"
            size = write_decoder(path, width, blocks, is_one_file)
            _measure("in one file" if is_one_file else "with external data", path, size, cap)
    converted = partitioner.load(f"hf:{REAL_MODEL}").source.found
    assert converted is not None
    _measure(f"of {REAL_MODEL}", converted.path, weights_file(converted.path).stat().st_size, None)


def _measure(form: str, path: Path, size: int, cap: int | None) -> None:
    print(f"  {size / 1e9:.2f} GB {form}" + (f", under a cap of {cap / 1e9:g} GB" if cap else ""))
    with tempfile.TemporaryDirectory() as out:
        splitting = ("split", "--stages", "4", "--out", out)
        for what, words in (("reading", ("inspect",)), ("splitting in four", splitting)):
            peak = peak_private_bytes([STAGECUT, *words, path], cap)
            at_most(f"{what} / weights", peak / size, GOAL, f"{peak / 1e6:,.0f} MB")
