"""Four models, from their names on the Hub to three stages that answer as transformers does."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.goals import at_least, at_most
from benchmarks.tools import environment

SENTENCES = [
    "A quiet, wonderful film that stayed with me for days.",
    "Dull, and far too long.",
    "The café's naïve décor didn't spoil an otherwise superb evening!",
]
# scikit-image brings these photographs along.
PHOTOGRAPHS = ("chelsea.png", "coffee.png", "rocket.jpg")
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MODELS = {
    ENCODER: "AutoModel",
    CLASSIFIER: "AutoModelForSequenceClassification",
    "google/vit-base-patch16-224": "AutoModelForImageClassification",
    "microsoft/resnet-50": "AutoModelForImageClassification",
}
# A verification's limit, of the largest value.
TOLERANCE = 1e-4


def stagecut(*arguments: object) -> Any:
    command = [str(Path(sys.executable).with_name("stagecut")), *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def expected(name: str, pictures: list[Path]) -> tuple[Any, list[str]]:
    """transformers' own output, with its own preprocessing, and the best class of each sample."""
    import torch
    import transformers
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    model = getattr(transformers, MODELS[name]).from_pretrained(name, use_safetensors=True)
    if pictures:
        images = [Image.open(path).convert("RGB") for path in pictures]
        inputs = AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt")
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    with torch.no_grad():
        output = model(**inputs)[0].numpy()
    if name != ENCODER:
        return output, [model.config.id2label[int(best)] for best in output.argmax(1)]
    lengths = inputs["attention_mask"].sum(1).tolist()
    means = np.array([row[:length].mean(0) for row, length in zip(output, lengths, strict=True)])
    return means / np.linalg.norm(means, axis=1, keepdims=True), []


def measure(name: str, pictures: list[Path], folder: Path) -> None:
    asked: list[object] = [word for sentence in SENTENCES for word in ("--text", sentence)]
    if pictures:
        (folder / "pictures").mkdir()
        for path in pictures:
            (folder / "pictures" / path.name).write_bytes(path.read_bytes())
        asked = ["--inputs", folder / "pictures"]
    manifest = stagecut("split", f"hf:{name}", "--stages", 3, "--out", folder / "stages")
    verified = len(manifest["stages"]) * manifest["verification"]["passed"]
    at_least(f"{name}, verified stages", verified, 3)
    answers = stagecut("run", folder / "stages", *asked, "--out", folder / "answers.npz")
    found = np.load(folder / "answers.npz")["sentence_embedding" if name == ENCODER else "logits"]
    wanted, classes = expected(name, pictures)
    error = np.abs(found - wanted).max() / np.abs(wanted).max()
    at_most(f"{name}, error against transformers", error, TOLERANCE)
    if classes:
        named = [best[0]["label"] for best in answers["predictions"]]
        same = sum(ours == theirs for ours, theirs in zip(named, classes, strict=True))
        at_least(f"{name}, same best class", same, len(classes), "; ".join(named))


def main() -> None:
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    (data,) = environment("pictures", "scikit-image").parent.glob("lib/*/*/skimage/data")
    for name, kind in MODELS.items():
        pictures = [data / file for file in PHOTOGRAPHS] if "Image" in kind else []
        with tempfile.TemporaryDirectory() as folder:
            measure(name, pictures, Path(folder))
