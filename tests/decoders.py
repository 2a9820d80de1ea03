"""Tiny seeded language models as ONNX files, written without torch, and their greedy tokens."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

HEADS, KEY_HEADS, HEAD_SIZE = 4, 2, 16
WIDTH, VOCABULARY, STOP = HEADS * HEAD_SIZE, 258, 257
TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<s>assistant: {% endif %}"
)


def write_decoder(folder, fused=True, layers=4, context=1024, template=TEMPLATE):
    """A folder with model.onnx, a tokenizer of bytes, and settings. The model writes letters.

    It has the `fused` attention of our conversions, or plain operators as torch exports them.
    Block N ends at the node `layers.N.out`, and the head is tied to the embedding.
    """
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(_Builder(fused, layers, context).model(), folder / "model.onnx")
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    config = {"model_type": "llama", "max_position_embeddings": context, "eos_token_id": STOP}
    (folder / "config.json").write_text(json.dumps(config))
    settings = {"eos_token": "</s>", **({"chat_template": template} if template else {})}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


def unsplit_logits(folder, tokens):
    """Of each position, from one call of the unsplit model with empty caches."""
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return _logits(session, tokens)


def greedy_tokens(folder, prompt, count):
    """The unsplit model reads all tokens anew for each, so no cache takes part."""
    session, tokens = onnxruntime.InferenceSession(folder / "model.onnx"), list(prompt)
    while len(tokens) < len(prompt) + count and STOP not in tokens[len(prompt) :]:
        tokens.append(int(_logits(session, tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def _logits(session, tokens):
    ids = np.array([tokens])
    known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    known["position_ids"] = np.arange(len(tokens))[None]
    empty = np.zeros((1, KEY_HEADS, 0, HEAD_SIZE), "float32")
    feeds = {item.name: known.get(item.name, empty) for item in session.get_inputs()}
    return session.run(["logits"], feeds)[0][0]


class _Builder:
    def __init__(self, fused, layers, context):
        self.fused, self.layers, self.context = fused, layers, context
        self.nodes, self.stored, self.random = [], [], np.random.default_rng(0)

    def constant(self, value, dtype="int64", name=None):
        name = name or f"constant{len(self.stored)}"
        self.stored.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, name, *shape, scale=None):
        values = self.random.normal(0, scale or 1.5 * shape[0] ** -0.5, shape)
        return self.constant(values, "float32", f"{name}.weight")

    def add(self, name, op, *inputs, outputs=None, **attributes):
        outputs = outputs or [name]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return outputs[0]

    def linear(self, name, x, size, width=WIDTH):
        return self.add(name, "MatMul", x, self.weight(name, width, size))

    def norm(self, name, x):
        return self.add(name, "LayerNormalization", x, self.constant(np.ones(WIDTH), "float32"))

    def model(self):
        table = self.weight("embed", VOCABULARY, WIDTH, scale=0.1)
        x = self.add("embed", "Gather", table, "input_ids")
        if self.fused:
            shared = self.lengths()
        else:
            places = self.weight("places", self.context, WIDTH, scale=0.1)
            x = self.add("placed", "Add", x, self.add("places", "Gather", places, "position_ids"))
            shared = self.bias()
        for layer in range(self.layers):
            x = self.block(layer, x, shared)
        head = self.add("head.turned", "Transpose", table)
        scores = self.add("head", "MatMul", self.norm("norm", x), head)
        texts = byte_tokenizer().decode_batch([[token] for token in range(VOCABULARY)])
        letters = [text.isalpha() for text in texts]
        bias = self.constant(np.where(letters, 0, -4), "float32")
        self.add("head.bias", "Add", scores, bias, outputs=["logits"])
        steps = {"input_ids": "sequence", "attention_mask": "total_sequence"}
        steps |= {} if self.fused else {"position_ids": "sequence"}
        info = helper.make_tensor_value_info
        inputs = [info(name, TensorProto.INT64, ["batch", size]) for name, size in steps.items()]
        outputs = [info("logits", TensorProto.FLOAT, ["batch", "sequence", VOCABULARY])]
        for ports, stem, size in (
            (inputs, "past_key_values", "past_sequence"),
            (outputs, "present", "total_sequence"),
        ):
            ports += [
                info(f"{stem}.{n}.{half}", TensorProto.FLOAT, ["batch", KEY_HEADS, size, HEAD_SIZE])
                for n in range(self.layers)
                for half in ("key", "value")
            ]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.stored)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def lengths(self):
        held = self.add("mask.sum", "ReduceSum", "attention_mask", self.constant([1]), keepdims=0)
        last = self.add("mask.last", "Sub", held, self.constant(1))
        shape = self.add("mask.shape", "Shape", "attention_mask")
        total = self.add("mask.total", "Gather", shape, self.constant(1))
        angles = np.arange(self.context)[:, None] * 1e4 ** -np.linspace(0, 1, HEAD_SIZE // 2)
        return [
            self.add("mask.lengths", "Cast", last, to=TensorProto.INT32),
            self.add("mask.longest", "Cast", total, to=TensorProto.INT32),
            self.constant(np.cos(angles), "float32", "cos"),
            self.constant(np.sin(angles), "float32", "sin"),
        ]

    def bias(self):
        """It takes the past's length from the last layer's cache, as torch may."""
        sizes = [
            self.add(
                f"mask.{name}",
                "Gather",
                self.add(f"mask.{name}_shape", "Shape", source),
                self.constant(axis),
            )
            for name, source, axis in (
                ("past", f"past_key_values.{self.layers - 1}.key", 2),
                ("total", "attention_mask", 1),
            )
        ]
        keys = self.add("mask.keys", "Range", self.constant(0), sizes[1], self.constant(1))
        queries = self.add("mask.queries", "Range", *sizes, self.constant(1))
        column = self.add("mask.column", "Unsqueeze", queries, self.constant([1]))
        causal = self.add("mask.causal", "LessOrEqual", keys, column)
        wide = self.add("mask.wide", "Unsqueeze", "attention_mask", self.constant([1, 2]))
        real = self.add("mask.real", "Cast", wide, to=TensorProto.BOOL)
        values = (self.constant(value, "float32") for value in (0, -1e9))
        return self.add("mask.bias", "Where", self.add("mask.seen", "And", causal, real), *values)

    def block(self, layer, x, shared):
        name = f"layers.{layer}"
        normed = self.norm(f"{name}.norm", x)
        q, k, v = (
            self.linear(f"{name}.{part}", normed, heads * HEAD_SIZE)
            for part, heads in (("q", HEADS), ("k", KEY_HEADS), ("v", KEY_HEADS))
        )
        past, present = (
            [f"{stem}.{layer}.{half}" for half in ("key", "value")]
            for stem in ("past_key_values", "present")
        )
        if self.fused:
            mixed = self.add(
                *(f"{name}.attention", "GroupQueryAttention", q, k, v, *past, *shared),
                outputs=[f"{name}.attention", *present],
                domain="com.microsoft",
                num_heads=HEADS,
                kv_num_heads=KEY_HEADS,
                do_rotary=1,
            )
        else:
            mixed = self.plain_attention(name, q, zip((k, v), past, present, strict=True), shared)
        x = self.add(f"{name}.residual", "Add", x, self.linear(f"{name}.o", mixed, WIDTH))
        up = self.linear(f"{name}.up", self.norm(f"{name}.mlp_norm", x), 2 * WIDTH)
        down = self.linear(f"{name}.down", self.add(f"{name}.act", "Gelu", up), WIDTH, 2 * WIDTH)
        return self.add(f"{name}.out", "Add", x, down)

    def plain_attention(self, name, q, halves, bias):
        def heads(x, count):
            parted = self.add(f"{x}_parted", "Reshape", x, self.constant([0, 0, count, HEAD_SIZE]))
            return self.add(f"{x}_heads", "Transpose", parted, perm=[0, 2, 1, 3])

        shared = self.constant(np.arange(HEADS) // (HEADS // KEY_HEADS))
        k, v = (
            self.add(
                f"{new}_repeated",
                "Gather",
                self.add(
                    f"{new}_all", "Concat", past, heads(new, KEY_HEADS), outputs=[now], axis=2
                ),
                shared,
                axis=1,
            )
            for new, past, now in halves
        )
        turned = self.add(f"{name}.k_turned", "Transpose", k, perm=[0, 1, 3, 2])
        scores = self.add(f"{name}.scores", "MatMul", heads(q, HEADS), turned)
        scaled = self.add(f"{name}.scaled", "Mul", scores, self.constant(0.25, "float32"))
        shares = self.add(
            f"{name}.shares", "Softmax", self.add(f"{name}.masked", "Add", scaled, bias)
        )
        mixed = self.add(f"{name}.attention", "MatMul", shares, v)
        back = self.add(f"{name}.back", "Transpose", mixed, perm=[0, 2, 1, 3])
        return self.add(f"{name}.joined", "Reshape", back, self.constant([0, 0, WIDTH]))
