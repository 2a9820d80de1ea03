"""Kinds of node, also where a formula is written out."""

import pytest

from tests.support.graphs import named_graph


def kinds_of(text):
    graph = named_graph(f"x Input\n{text}")
    return dict(zip(graph.by_id, graph.outline.kinds, strict=True))


SPELLINGS = {
    "convolution": "Conv ConvTranspose Conv2D CONV_2D DepthwiseConv2dNative SeparableConv1D",
    "matrix": "MatMul Gemm Dense EinsumDense FULLY_CONNECTED BatchMatMulV2 MatMulNBits",
    "attention": "MultiHeadAttention GroupQueryAttention AdditiveAttention",
    "normalisation": "BatchNormalization FusedBatchNormV3 SkipSimplifiedLayerNormalization LRN",
    "activation": "Relu ReLU RELU6 LeakyRelu Gelu HARD_SWISH LOGISTIC Softmax tf.nn.silu Elu",
    "pooling": "MaxPool AVERAGE_POOL_2D GlobalAveragePooling2D",
    "embedding": "Embedding EMBEDDING_LOOKUP",
    "recurrent": "LSTM GRU Bidirectional ConvLSTM2D UNIDIRECTIONAL_SEQUENCE_LSTM",
    "arithmetic": "Add AddV2 BiasAdd MUL tf.math.multiply ReduceSum Where RotaryEmbedding",
    "layout": "Reshape Concatenate ConcatV2 STRIDED_SLICE ZeroPadding2D Transpose Dropout",
    "shape": "Shape Cast ConstantOfShape",
    "other": "Loop ControlFlow Lambda ConvertToTensor RandomNormal",
}


@pytest.mark.parametrize(("kind", "ops"), SPELLINGS.items())
def test_every_format_spells_a_kind_in_its_own_way(kind, ops):
    found = {op: kinds_of(f"node {op}")["node"] for op in ops.split()}
    assert found == dict.fromkeys(found, kind)


FORMULAS = {
    "torch's layer norm": (
        "normalisation",
        "mean ReduceMean in\ncentred Sub in mean\nsquare Pow\nvariance ReduceMean\nsafe Add\n"
        "root Sqrt\nunit Div centred root\nscaled Mul\nout Add",
    ),
    "RMS norm": (
        "normalisation",
        "square Pow in\nmean ReduceMean\nsafe Add\nroot Sqrt\ninverse Reciprocal\n"
        "unit Mul in inverse\nout Mul",
    ),
    "TensorFlow's layer norm": (
        "normalisation",
        "mean Mean in\nheld StopGradient\nsquare SquaredDifference in held\nvariance Mean\n"
        "safe AddV2\nroot Rsqrt\nscale Mul\nscaled Mul in scale\nmoved Mul mean scale\n"
        "offset Sub\nout AddV2 scaled offset",
    ),
    "Keras 3's layer norm": (
        "normalisation",
        "mean MEAN in\ncentred SUB in mean\nsquare SQUARE\nspread MEAN\nrest MEAN centred\n"
        "rest_squared SQUARE\nvariance SUB spread rest_squared\nsafe ADD\nroot RSQRT\n"
        "scale MUL\nout MUL centred scale",
    ),
    "GELU": ("activation", "narrow Div in\nerf Erf\nlifted Add\ngated Mul in lifted\nout Mul"),
    "GELU with tanh": (
        "activation",
        "half Mul in\ncube Pow in\nsmall Mul\nsum Add in small\nscaled Mul\ntanh Tanh\n"
        "lifted Add\nout Mul half lifted",
    ),
    "SiLU": ("activation", "gate Sigmoid in\nout Mul in gate"),
}


@pytest.mark.parametrize(("kind", "text"), FORMULAS.values(), ids=FORMULAS)
def test_a_formula_that_is_written_out_has_one_kind_and_a_residual_sum_is_no_part(kind, text):
    found = kinds_of(f"product MatMul\nin Add\n{text}\nresidual Add out in")
    around = [found.pop(key) for key in ("x", "product", "in", "residual")]
    assert around == ["input", "matrix", "arithmetic", "arithmetic"]
    assert found == dict.fromkeys(found, kind)


def test_a_gate_that_is_computed_from_elsewhere_is_no_activation_function():
    assert kinds_of("in Conv\nsqueezed Conv\ngate Sigmoid\nout Mul in gate")["out"] == "arithmetic"


def test_products_of_activations_are_attention_only_around_a_softmax():
    scores = "q MatMul x\nk MatMul x\nv MatMul x\nscores MatMul q k\nscaled Div\n"
    found = kinds_of(f"{scores}shares Softmax\nmixed MatMul shares v\nout MatMul")
    assert [key for key, kind in found.items() if kind == "attention"] == [
        *("scores", "scaled", "shares", "mixed")
    ]
    assert "attention" not in kinds_of(f"{scores}classes Softmax").values()


def test_arithmetic_on_sizes_is_shape_and_what_reads_it_is_not():
    found = kinds_of("shape Shape\nsize Gather\ndouble Mul\ntarget Concat\nout Reshape x target")
    assert list(found.values()) == ["input", *["shape"] * 4, "layout"]
