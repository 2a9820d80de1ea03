"""llama.cpp on a Llama checkpoint in Q8_0, unsplit. This runs in llama.cpp's environment.

Each line of input has prompts and a count of new tokens, and is answered by one line.
"""

import itertools
import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf  # type: ignore[import-not-found]
import llama_cpp as llama  # type: ignore[import-not-found]
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors.numpy import load_file

CONTEXT, MOST_BATCH = 256, 512


def write_gguf(checkpoint: Path, path: Path) -> None:
    """Without a tokenizer, since prompts come as ids."""
    config = json.loads((checkpoint / "config.json").read_text())
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q"])
    writer.add_head_count_kv(heads["k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(checkpoint / "model.safetensors").items():
        weight = stored.astype("float32")
        if rotated := re.search(r"\.([qk])_proj\.", name):
            # transformers rotates a head's two halves against each other, and llama.cpp neighbours.
            halves = weight.reshape(heads[rotated[1]], 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
        theirs = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(theirs, gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Streams:
    """All sequences go in one batch, on all cores."""

    def __init__(self, model: Any, count: int, flash: bool, unified: bool) -> None:
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = count * CONTEXT, count
        settings.n_batch = settings.n_ubatch = MOST_BATCH
        settings.n_threads = settings.n_threads_batch = len(os.sched_getaffinity(0))
        settings.flash_attn_type, settings.kv_unified, settings.no_perf = int(flash), unified, True
        self._context = llama.llama_init_from_model(model, settings)
        self._batch = llama.llama_batch_init(MOST_BATCH, 0, 1)
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.settings = (
            f"{'flash' if flash else 'plain'} attention, "
            f"{'one cache' if unified else 'a cache for each stream'}"
        )

    def _step(self, rows: list[list[int]], past: int) -> list[int]:
        batch, length = self._batch, len(rows[0])
        batch.n_tokens = len(rows) * length
        for place, token in enumerate(itertools.chain(*rows)):
            stream, position = divmod(place, length)
            batch.token[place], batch.pos[place] = token, past + position
            batch.n_seq_id[place], batch.seq_id[place][0] = 1, stream
            batch.logits[place] = position == length - 1
        if code := llama.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode gave {code}")
        lasts = range(length - 1, batch.n_tokens, length)
        logits = (llama.llama_get_logits_ith(self._context, last) for last in lasts)
        return [int(np.ctypeslib.as_array(row, (self._vocabulary,)).argmax()) for row in logits]

    def talk(self, prompts: list[list[int]], count: int) -> dict[str, Any]:
        llama.llama_memory_clear(llama.llama_get_memory(self._context), False)
        start = time.perf_counter()
        steps = [self._step(prompts, 0)]
        read = time.perf_counter()
        for past in range(len(prompts[0]), len(prompts[0]) + count - 1):
            steps.append(self._step([[token] for token in steps[-1]], past))
        seconds = [read - start, time.perf_counter() - read]
        return {"seconds": seconds, "tokens": np.transpose(steps).tolist(), "how": self.settings}


def fastest(model: Any, prompts: list[list[int]]) -> Streams:
    """Which settings are best depends on the processor, so each is tried."""
    choices = itertools.product((True, False), (True, False) if len(prompts) > 1 else (True,))
    tried = [Streams(model, len(prompts), *choice) for choice in choices]
    trials = [(each.talk(prompts, 12)["seconds"][1], each) for _ in range(2) for each in tried]
    return min(trials, key=lambda trial: trial[0])[1]


def main(checkpoint: Path) -> None:
    llama.llama_backend_init()
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(checkpoint, path := Path(folder) / "model.gguf")
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        chosen: dict[int, Streams] = {}
        for line in sys.stdin:
            prompts, count = json.loads(line)
            if len(prompts) not in chosen:
                chosen[len(prompts)] = fastest(model, prompts)
            print(json.dumps(chosen[len(prompts)].talk(prompts, count)), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
