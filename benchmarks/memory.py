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

from benchmarks.goals import at_most
from benchmarks.large_onnx import write_decoder

STAGECUT = Path(sys.executable).with_name("stagecut")
GOAL = 0.5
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
    with psutil.Popen(list(command), stdout=subprocess.DEVNULL, preexec_fn=limit) as root:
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
        with tempfile.TemporaryDirectory() as name:
            path, out = Path(name) / "decoder.onnx", Path(name) / "stages"
            size = write_decoder(path, width, blocks, is_one_file)
            form = "in one file" if is_one_file else "with external data"
            print(f"  {size / 1e9:.2f} GB {form}" + (f", under {cap / 1e9:g} GB" if cap else ""))
            _measure("reading", size, cap, "inspect", path)
            _measure("splitting in four", size, cap, "split", path, "--stages", "4", "--out", out)


def _measure(what: str, size: int, cap: int | None, *arguments: str | Path) -> None:
    peak = peak_private_bytes([STAGECUT, *arguments], cap)
    at_most(f"{what} / weights", peak / size, GOAL, f"{peak / 1e6:,.0f} MB")
