"""`stagecut split` as whole commands: with an empty cache, and after one split has moved."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import partitioner
from benchmarks.goals import at_most

STAGECUT = str(Path(sys.executable).with_name("stagecut"))
ROUNDS = 5
PLAIN_SCRIPT = """
import sys, onnx, onnxruntime
onnxruntime.disable_telemetry_events()
onnx.save(onnx.load(sys.argv[1]), sys.argv[2])
for path in sys.argv[1:]:
    onnxruntime.InferenceSession(path)
"""
CUTS = ("block_2_add", "block_7_add", "block_14_add")
MOVED = ("block_2_add", "block_9_add", "block_14_add")


def timed(cache: Path, *command: object) -> tuple[float, bytes]:
    environment = {**os.environ, "STAGECUT_CACHE_DIR": str(cache), "ORT_DISABLE_TELEMETRY": "1"}
    environment.pop("STAGECUT_CACHE_GIB", None)
    start = time.perf_counter()
    done = subprocess.run([*map(str, command)], env=environment, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - start, done.stdout


def split(cache: Path, model: object, *options: str) -> tuple[float, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as out:
        seconds, text = timed(cache, STAGECUT, "split", model, *options, "--out", out, "--json")
    manifest = json.loads(text)
    assert manifest["verification"]["passed"]
    return seconds, manifest


def with_an_empty_cache(folder: Path) -> None:
    found = partitioner.load("hf:Xenova/all-MiniLM-L6-v2").source.found
    assert found is not None
    model, plain, ours = found.path, [], []
    for number in range(ROUNDS):
        plain.append(timed(folder, sys.executable, "-c", PLAIN_SCRIPT, model, folder / "copy")[0])
        (folder / "copy").unlink()
        seconds, manifest = split(folder / f"empty-{number}", model, "--stages", "2")
        assert manifest["reused"] == {"stages": [], "reference": False}
        ours.append(seconds)
    at_most(
        "Splitting MiniLM's ONNX file in two, over loading and saving it and opening two sessions",
        statistics.median(a / b for a, b in zip(ours, plain, strict=True)),
        3,
        f"{statistics.median(ours):.2f} s against {statistics.median(plain):.2f} s, "
        f"the median of {ROUNDS}",
    )


def after_moving_a_split(cache: Path) -> None:
    def converted(cuts: tuple[str, ...]) -> tuple[float, int]:
        options = [part for cut in cuts for part in ("--cut", cut)]
        seconds, manifest = split(cache, "zoo:mobilenet-v2", "--target", "litert", *options)
        return seconds, len(manifest["stages"]) - len(manifest["reused"]["stages"])

    first, _ = converted(CUTS)
    for what, cuts, goal in (("one split moved", MOVED, 2), ("the same plan again", MOVED, 0)):
        seconds, count = converted(cuts)
        detail = f"{seconds:.1f} s, or {seconds / first:.2f} of the first split's {first:.1f} s"
        at_most(f"Conversions of MobileNetV2's four LiteRT stages, {what}", count, goal, detail)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        with_an_empty_cache(Path(name))
        after_moving_a_split(Path(name) / "kept")
