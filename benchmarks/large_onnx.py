"""A transformer of any size with seeded weights, written without holding them."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from partitioner.formats.onnx import weights_file
from partitioner.formats.onnx.skeleton import place

VOCABULARY = 16_000
_BLOCK = """
    norm{n} = LayerNormalization(x{n}, gain)
    q{n} = MatMul(norm{n}, query{n})
    k{n} = MatMul(norm{n}, key{n})
    v{n} = MatMul(norm{n}, value{n})
    turned{n} = Transpose <perm = [0, 2, 1]> (k{n})
    scores{n} = MatMul(q{n}, turned{n})
    scaled{n} = Mul(scores{n}, scale)
    shares{n} = Softmax(scaled{n})
    mixed{n} = MatMul(shares{n}, v{n})
    attended{n} = MatMul(mixed{n}, output{n})
    middle{n} = Add(x{n}, attended{n})
    again{n} = LayerNormalization(middle{n}, gain)
    wide{n} = MatMul(again{n}, up{n})
    bent{n} = Gelu(wide{n})
    narrow{n} = MatMul(bent{n}, down{n})
    x{next} = Add(middle{n}, narrow{n})
"""


def write_decoder(path: Path, width: int, blocks: int, is_one_file: bool) -> int:
    """Gives the bytes of its weights."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 20]>
        decoder (int64[batch, sequence] ids) => (float[batch, sequence, {VOCABULARY}] logits)
        <float scale = {{{width**-0.5}}}, float[{width}] gain = {{{",".join("1" * width)}}}> {{
            x0 = Gather(embedding, ids)
            {"".join(_BLOCK.format(n=n, next=n + 1) for n in range(blocks))}
            logits = MatMul(x{blocks}, head)
        }}"""
    )
    shapes = {"embedding": (VOCABULARY, width), "head": (width, VOCABULARY)}
    for n in range(blocks):
        shapes |= {f"{name}{n}": (width, width) for name in ("query", "key", "value", "output")}
        shapes |= {f"up{n}": (width, 4 * width), f"down{n}": (4 * width, width)}
    random, data = np.random.default_rng(0), weights_file(path)
    with data.open("wb") as file:
        for name, shape in shapes.items():
            values: Any = (random.random(shape, np.float32) - 0.5) * (12 / shape[0]) ** 0.5
            tensor = model.graph.initializer.add(
                name=name, dims=shape, data_type=onnx.TensorProto.FLOAT
            )
            place(tensor, data.name, file.tell(), values.nbytes)
            values.tofile(file)
        size = file.tell()
    path.write_bytes(model.SerializeToString())
    if is_one_file:
        onnx.save_model(onnx.load_model(path), path)
        data.unlink()
    return size
