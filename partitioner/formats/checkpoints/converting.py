"""From a checkpoint to a folder of ONNX files and their sidecars. This runs in a child process."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers

from partitioner import limits
from partitioner.deferred import Deferred
from partitioner.errors import StagecutError, is_disk_full, is_out_of_memory, summarise
from partitioner.formats import graphs, sidecars
from partitioner.formats.checkpoints import layout, loading, processors, sentences, tasks, vetting
from partitioner.formats.pytorch import exporting
from partitioner.progress import Progress

if TYPE_CHECKING:
    from partitioner.formats.checkpoints.decoders import writing as decoders
else:
    decoders = Deferred("partitioner.formats.checkpoints.decoders.writing")

_FILE = "model.onnx"


def convert(progress: Progress, checkpoint: Path, name: str, out: Path) -> None:
    settings, weights = layout.files_of(checkpoint, name)
    if refusal := vetting.refusal(layout.read_json(settings[layout.CONFIG], name), name):
        raise refusal
    progress.update(0.1, f"Loading {name}")
    staged, notes = loading.staged(settings, name), list[str]()
    pool, is_encoder = None, sentences.is_pooled(staged)
    if is_encoder:
        with _optional("It gives no sentence_embedding", notes):
            pool = sentences.read_pooling(staged)
    model, on_weights = loading.load_model(staged, weights, name, with_head=not is_encoder)
    size = sum(parameter.nbytes for parameter in model.parameters())
    limits.check_model_size(name, size)
    limits.require_space(out, size, f"Converting '{name}'")
    picture = _write_sidecars(model, staged, out, notes)
    decoder = None
    with progress.span(0.2, 1), _refusing(name):
        if _is_decoder(model):
            decoder = decoders.write(model, out / _FILE, notes, progress)
        if decoder:
            difference = decoder.difference
            for file in settings.keys() & loading.UNSEEN:
                shutil.copyfile(settings[file], out / file)
        else:
            difference = _export(tasks.parts_of(model, name, picture, pool), out, progress)
    checked = (
        f"Converted from a {type(model).__name__} of transformers {transformers.__version__}. On "
        f"made-up inputs of other sizes, its outputs differ by {difference:.1e} at most."
    )
    notes = [checked, *on_weights, *notes, *_task_notes(model)]
    sidecars.write_conversion(out, notes, decoder.context if decoder else None)


def _is_decoder(model: Any) -> bool:
    is_text = model.main_input_name == "input_ids"
    return bool(is_text and model.can_generate() and not model.config.is_encoder_decoder)


def _export(parts: list[tasks.Part], out: Path, progress: Progress) -> float:
    """Through torch, without caches. Returns the largest difference from transformers."""
    files = [_FILE] if len(parts) == 1 else map(graphs.file_of, graphs.GRAPHS)
    differences = []
    for number, (part, file) in enumerate(zip(parts, files, strict=True)):
        with progress.part(number, len(parts)):
            progress.update(0, f"Converting to {file}")
            exporting.export(part.job, out / file)
            progress.update(0.8, f"Comparing {file} with transformers")
            differences.append(exporting.compare(part.job, out / file, part.trials))
    return max(differences)


def _write_sidecars(
    model: Any, staged: Path, out: Path, notes: list[str]
) -> tuple[int, ...] | None:
    """Returns the size of its pictures. The model is of use without any of these files."""
    config = json.loads((staged / layout.CONFIG).read_text())
    if not type(model).__name__.endswith(("Classification", "ClassificationWithTeacher")):
        config.pop("id2label", None)
    (out / layout.CONFIG).write_text(json.dumps(config, indent=2))
    for file in layout.READ_BY_STAGECUT:
        if (staged / file).exists():
            shutil.copyfile(staged / file, out / file)
    with _optional("Its tokenizer is not used", notes):
        processors.write_tokenizer(staged, model, out)
    if model.main_input_name == "pixel_values":
        with _optional(f"Its {processors.PICTURES_NAME} is not used", notes):
            return processors.write_pictures(staged, out, notes)
    return None


def _task_notes(model: Any) -> Iterator[str]:
    if model.can_generate() and not _is_decoder(model):
        yield "It has no caches for generating: each run takes all the tokens so far."
    if getattr(model.config, "problem_type", None) == "multi_label_classification":
        yield "Several classes may hold at once. Take the sigmoid of each logit, not the shares."


@contextmanager
def _optional(consequence: str, notes: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_disk_full(error):
            raise
        notes.append(f"{consequence}: {summarise(error, 150).rstrip('.')}.")


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except StagecutError:
        raise
    except Exception as error:
        if is_disk_full(error) or is_out_of_memory(error):
            raise
        is_wrong = isinstance(error, exporting.MismatchError)
        what = "does not answer as transformers does" if is_wrong else "fails in torch"
        raise StagecutError(
            "conversion_failed",
            f"The conversion of '{name}' {what}: {exporting.cause_of(error)}. Use an ONNX export "
            "of the model, if it has one.",
        ) from None
