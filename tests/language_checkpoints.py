"""Tiny seeded language models of transformers, with a tokenizer of bytes and a chat template."""

from tests.checkpoints import seeded

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|turn|>{{ message.role }}\n"
    "{{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
CONTEXT, WINDOW = 640, 24
_SPECIAL = ["<s>", "</s>", "<|turn|>"]
_COMMON = {"vocab_size": 256 + len(_SPECIAL), "bos_token_id": 0, "eos_token_id": 1}
_SIZES = {
    **_COMMON,
    "pad_token_id": None,
    "hidden_size": 48,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "max_position_embeddings": CONTEXT,
}
_GEMMA = {**_SIZES, "head_dim": 16}
_SLIDING = {**_GEMMA, "sliding_window": WINDOW, "query_pre_attn_scalar": 9}
_ALTERNATING = ["sliding_attention", "full_attention"] * 2
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
_HALF_CONTEXT = {"original_max_position_embeddings": CONTEXT // 2}
# A class and its settings. Each has what its family's real checkpoints have.
FAMILIES = {
    "llama": ("LlamaForCausalLM", {**_SIZES, "rope_parameters": _LLAMA3 | _HALF_CONTEXT}),
    "qwen2": ("Qwen2ForCausalLM", {**_SIZES, "tie_word_embeddings": True}),
    "qwen3": ("Qwen3ForCausalLM", {**_SIZES, "head_dim": 32}),
    "mistral": ("MistralForCausalLM", {**_SIZES, "sliding_window": WINDOW}),
    "gemma": ("GemmaForCausalLM", _GEMMA),
    "gemma2": ("Gemma2ForCausalLM", {**_SLIDING, "attn_logit_softcapping": 3.0}),
    "gemma3": ("Gemma3ForCausalLM", {**_SLIDING, "layer_types": _ALTERNATING}),
    "phi": ("PhiForCausalLM", {**_SIZES, "hidden_size": 64, "num_attention_heads": 2}),
    "phi3": ("Phi3ForCausalLM", {**_SIZES, **_HALF_CONTEXT, "rope_parameters": _LONG_ROPE}),
    "gpt2": (
        "GPT2LMHeadModel",
        {**_COMMON, "n_embd": 32, "n_head": 2, "n_layer": 4, "n_positions": CONTEXT},
    ),
}


def language_model(folder, class_name, settings):
    """As they are made, weights are so small that a model repeats its last token."""
    import copy

    import torch

    model = seeded(class_name, **copy.deepcopy(settings))
    table = model.get_input_embeddings().weight
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1:
                weight += 0.2 * torch.randn_like(weight)
            elif weight is not table:
                weight.normal_(std=1.5 * table.shape[1] ** -0.5)
    model.save_pretrained(folder)
    _write_tokenizer(folder)


def _write_tokenizer(folder):
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.add_special_tokens(_SPECIAL)
    named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": None, "pad_token": None}
    transformers.TokenizersBackend(
        tokenizer_object=tokenizer, chat_template=TEMPLATE, **named
    ).save_pretrained(folder)


def export_with_caches(checkpoint, path):
    """As optimum does: through torch, with caches that are joined and a mask that is made 4D."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint, attn_implementation="eager"
    )
    config = model.config
    kinds = [f"{n}.{kind}" for n in range(config.num_hidden_layers) for kind in ("key", "value")]

    class WithCaches(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model, self.lm_head = model.model, model.lm_head

        def forward(self, ids, mask, positions, pasts):
            cache = transformers.DynamicCache(zip(pasts[::2], pasts[1::2], strict=True))
            given = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
            logits = self.lm_head(self.model(ids, **given).last_hidden_state)
            return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    head = config.hidden_size // config.num_attention_heads
    pasts = [torch.zeros(2, config.num_key_value_heads, 5, head) for _ in kinds]
    ids, mask = torch.ones(2, 3).long(), torch.ones(2, 8).long()
    tokens, past = {0: "batch_size", 1: "sequence_length"}, "past_sequence_length"
    total = {0: "batch_size", 1: "total_sequence_length"}
    torch.onnx.export(
        WithCaches().eval(),
        (ids, mask, torch.arange(5, 8).repeat(2, 1), pasts),
        path,
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{kind}" for kind in kinds],
        output_names=["logits", *(f"present.{kind}" for kind in kinds)],
        dynamic_shapes=(tokens, total, tokens, [{0: "batch_size", 2: past}] * len(kinds)),
        external_data=False,
        verbose=False,
    )
