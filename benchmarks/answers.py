"""How long `stagecut bench` takes to answer, with an empty cache and again."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.goals import at_most

ROUNDS = 3
BENCH = ("bench", "zoo:mobilenet-v2", "--stages", "2", "--target", "auto", "--seconds", "3")
CONVERT_ONCE = """
import keras, tensorflow as tf
model = keras.applications.MobileNetV2(weights=None)
open("model.tflite", "wb").write(tf.lite.TFLiteConverter.from_keras_model(model).convert())
"""


def _seconds(folder: str, *command: str) -> float:
    environment, start = {**os.environ, "STAGECUT_CACHE_DIR": folder}, time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - start


def _round() -> tuple[float, float, float]:
    """The script runs before and between the two, as the machine's speed drifts."""
    script = sys.executable, "-c", CONVERT_ONCE
    bench = str(Path(sys.executable).with_name("stagecut")), *BENCH
    with tempfile.TemporaryDirectory() as folder:
        before, cold, between, warm = (_seconds(folder, *each) for each in (script, bench) * 2)
    return (before + between) / 2, cold, warm


def main() -> None:
    rounds = [_round() for _ in range(ROUNDS)]
    script = statistics.median(each[0] for each in rounds)
    print(f"  stagecut {' '.join(BENCH)}, against a script that converts once in {script:.1f} s")
    for column, what, goal in ((1, "with an empty cache", 4), (2, "the same again", 1.5)):
        ratio = statistics.median(each[column] / each[0] for each in rounds)
        at_most(what, ratio, goal, ", ".join(f"{each[column]:.1f} s" for each in rounds))
