"""The graphs of a model of transformers: what each takes and gives, and inputs to try it on."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

from partitioner.formats.checkpoints import vetting
from partitioner.formats.checkpoints.sentences import Pool
from partitioner.formats.pytorch.exporting import Axes, Exportable, Tensors, Trial, answers, trial

# The batch size and the length that are exported, and then those that are compared.
_EXPORTED = (2, 8)
_COMPARED: tuple[tuple[int, int], ...] = ((3, 13), (1, 5))
# Past the usual windows of local attention, and the distances that T5 tells apart.
_LONG = 768
_TOKENS = {0: "batch", 1: "sequence"}
_ENCODED = {0: "batch", 1: "encoder_sequence"}
_POSITIONS = ("max_position_embeddings", "max_target_positions")
_USUAL_SIDE = 224

# From a batch size and a length.
_Make = Callable[[int, int], Tensors]


@dataclass(frozen=True)
class Part:
    """A graph to export, and the inputs to compare it on."""

    job: Exportable
    trials: list[Trial]


def parts_of(
    model: Any, name: str, picture: tuple[int, ...] | None, pool: Pool | None
) -> list[Part]:
    """The whole model, or its encoder and its decoder."""
    torch.manual_seed(0)
    # A classifier with a decoder, such as BART's, feeds that by itself.
    is_classifier = type(model).__name__.endswith(("Classification", "QuestionAnswering"))
    if is_classifier or "decoder_input_ids" not in _arguments(model):
        return [_part(model, _whole(model, pool), *_inputs(model, name, picture))]
    encoder = model.get_encoder()
    make, axes = _inputs(encoder, name, picture)

    def encode(inputs: Tensors) -> Tensors:
        return {"last_hidden_state": encoder(**inputs, return_dict=True).last_hidden_state}

    first = _part(model, encode, make, axes)
    return [first, _decoder(model, first.job, make)]


def _part(model: Any, call: Callable[[Tensors], Tensors], make: _Make, axes: Axes) -> Part:
    job = Exportable(model, call, make(*_EXPORTED), axes)
    compared = list(_COMPARED)
    if any(len(named) > 1 for named in axes.values()):
        stated = (getattr(model.config, key, None) or 0 for key in _POSITIONS)
        # RoBERTa's positions start at 2, and a decoder's source is longer by 2. It comes first,
        # since a short input makes BigBird change its attention for good.
        compared.insert(0, (1, min([_LONG, *(most - 2 for most in stated if most > 2)])))
    return Part(job, [trial(job, make(*sizes)) for sizes in compared])


def _arguments(module: Any) -> list[str]:
    return list(inspect.signature(module.forward).parameters)


def _outputs(model: Any, **inputs: Any) -> Tensors:
    options = {"use_cache": False} if "use_cache" in _arguments(model) else {}
    outputs = model(**inputs, **options, return_dict=True)
    return {
        name: value
        for name, value in outputs.items()
        if isinstance(value, torch.Tensor) and not name.startswith("encoder_")
    }


def _whole(model: Any, pool: Pool | None) -> Callable[[Tensors], Tensors]:
    def call(inputs: Tensors) -> Tensors:
        outputs = _outputs(model, **inputs)
        if pool is None:
            return outputs
        states = outputs["last_hidden_state"]
        embedding = pool(states, inputs["attention_mask"])
        return {"last_hidden_state": states, "sentence_embedding": embedding}

    return call


def _decoder(model: Any, encoder: Exportable, make_source: _Make) -> Part:
    """Without caches. Its inputs are named as those of transformers' decoder are."""
    is_text = "attention_mask" in encoder.example
    vocabulary = model.config.get_text_config(decoder=True).vocab_size

    def make(batch: int, length: int) -> Tensors:
        source = make_source(batch, length + 2)
        inputs = {
            "input_ids": torch.randint(vocabulary, (batch, length)),
            "encoder_hidden_states": answers(encoder, source)["last_hidden_state"],
        }
        return inputs | ({"encoder_attention_mask": source["attention_mask"]} if is_text else {})

    def call(inputs: Tensors) -> Tensors:
        return _outputs(
            model,
            decoder_input_ids=inputs["input_ids"],
            encoder_outputs=BaseModelOutput(last_hidden_state=inputs["encoder_hidden_states"]),
            **({"attention_mask": inputs["encoder_attention_mask"]} if is_text else {}),
        )

    axes = {"input_ids": _TOKENS, "encoder_hidden_states": _ENCODED if is_text else {0: "batch"}}
    return _part(model, call, make, axes | {"encoder_attention_mask": _ENCODED})


def _inputs(module: Any, name: str, picture: tuple[int, ...] | None) -> tuple[_Make, Axes]:
    config, arguments = module.config, _arguments(module)
    main = arguments[0]
    if main == "input_ids" and hasattr(config, "vocab_size") and "pixel_values" not in arguments:
        names = [main, "attention_mask"] if "attention_mask" in arguments else [main]
        if "token_type_ids" in arguments and getattr(config, "type_vocab_size", 0) > 1:
            names.append("token_type_ids")
        return lambda *sizes: _text(config, names, *sizes), dict.fromkeys(names, _TOKENS)
    if main == "pixel_values":
        side = getattr(config, "image_size", _USUAL_SIDE)
        stated = (side, side) if isinstance(side, int) else side
        shape = (getattr(config, "num_channels", 3), *(picture or stated))
    elif main == "input_features" and hasattr(config, "max_source_positions"):
        shape = (config.num_mel_bins, 2 * config.max_source_positions)
    else:
        kind = type(module).__name__
        raise vetting.unsupported(name, f"is a {kind}, whose inputs Stagecut cannot make up")
    return lambda batch, _: {main: torch.randn(batch, *shape)}, {main: {0: "batch"}}


def _text(config: Any, names: list[str], batch: int, length: int) -> Tensors:
    """Each row is padded by one token more than the row before it."""
    positions, ends = torch.arange(length), length - torch.arange(batch)[:, None]
    mask = (positions < ends).long()
    # Special tokens mostly come first or last in a vocabulary.
    ids = torch.randint(config.vocab_size // 4, config.vocab_size * 3 // 4, (batch, length))
    # BART's classifier reads the state at this token.
    if isinstance(last := getattr(config, "eos_token_id", None), int) and last < config.vocab_size:
        ids = ids.masked_fill(positions == ends - 1, last)
    values = {
        "input_ids": ids.masked_fill(mask == 0, getattr(config, "pad_token_id", None) or 0),
        "attention_mask": mask,
        "token_type_ids": (positions >= length // 2) * mask,
    }
    return {name: values[name] for name in names}
