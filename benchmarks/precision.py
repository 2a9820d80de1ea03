"""What `auto` gains with an allowed error, against the fastest unsplit runtime in float32."""

import os
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.goals import at_least, at_most
from benchmarks.hub import stagecut
from benchmarks.models import empty_cache
from benchmarks.tools import environment
from partitioner.plan import runtimes
from partitioner.targets.availability import why_unavailable

MAX_ERROR = 0.05
# The goals hold where the processor has bfloat16. The zoo's weights are untrained.
MODELS = {"zoo:mobilenet-v2": 1.3, "zoo:resnet50": 1.8, "hf:microsoft/resnet-50": None}
# scikit-image brings these photographs along.
PHOTOGRAPHS = (
    *("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg"),
    *("motorcycle_left.png", "hubble_deep_field.jpg", "ihc.png", "retina.jpg"),
)


def write_pictures(folder: Path) -> None:
    """Each photograph, and its middle."""
    (data,) = environment("pictures", "scikit-image").parent.glob("lib/*/*/skimage/data")
    folder.mkdir()
    for name in PHOTOGRAPHS:
        picture = Image.open(data / name).convert("RGB")
        width, height = picture.size
        middle = picture.crop((width // 5, height // 5, 4 * width // 5, 4 * height // 5))
        picture.save(folder / f"{Path(name).stem}.jpg", quality=95)
        middle.save(folder / f"{Path(name).stem}-middle.jpg", quality=95)


def measure(model: str, goal: float | None, pictures: Path | None) -> None:
    asked = ["--stages", 2, "--target", "auto", "--max-error", MAX_ERROR, "--seconds", 3]
    result = stagecut("bench", model, *asked, *(["--inputs", pictures] if pictures else []))
    choice, rate = result["precision"], result["throughput"]
    (fastest,) = (each for each in result["baselines"] if each["name"] == "fastest")
    targets = " + ".join(stage["target"] for stage in choice["stages"])
    print(f"  {model} on {targets}: {rate:.1f} samples/s")
    what, ratio = f"  against {fastest['label']}", rate / fastest["throughput"]
    if goal:
        at_least(what, ratio, goal, f"{fastest['throughput']:.1f} samples/s")
    else:
        print(f"         {what}: {ratio:.3g}  {fastest['throughput']:.1f} samples/s")
    at_most("  error of the outputs", choice["error"] or 0, MAX_ERROR, f"on {choice['basis']}")
    for number, stage in enumerate(choice["stages"], 1):
        print(f"           stage {number}: {stage['reason']}", flush=True)


def main() -> None:
    lacking = why_unavailable(runtimes.get("openvino-bf16"))
    if lacking:
        print(
            f"  No bfloat16, as {lacking}. The goals of speed do not apply, and int8 is measured."
        )
    else:
        print("  This processor has bfloat16.")
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        write_pictures(pictures := Path(folder) / "pictures")
        for model, goal in MODELS.items():
            # bfloat16 needs no samples, so the goals are for the command without any.
            is_goal = goal and not lacking
            measure(model, goal if is_goal else None, None if is_goal else pictures)
