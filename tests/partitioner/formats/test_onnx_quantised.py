"""Quantised ONNX models, against the file as ONNX Runtime runs it."""

import numpy as np
import pytest
from onnxruntime import quantization

import partitioner
from partitioner import Plan
from partitioner.plan.fusion import quantised_pairs
from tests.support.models import noise, refusal
from tests.support.onnx_models import onnx_file, runtime_outputs

IMAGES = np.random.default_rng(0).random((4, 3, 96, 96), "float32")


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": image[None]} for image in IMAGES]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.fixture(scope="module", params=["QInt8", "QUInt8"])
def model(request, tmp_path_factory):
    """Six convolutions with ReLU, in QDQ form."""
    folder, lines, weights = tmp_path_factory.mktemp("qdq"), [], {}
    for n, (source, depth) in enumerate([("x", 3), *((f"r{n}", 32) for n in range(5))]):
        weights[f"w{n}"] = noise(32, depth, 3, 3, seed=n) * (2 / 9 / depth) ** 0.5
        lines.append(f"[conv{n}] c{n} = Conv <pads = [1, 1, 1, 1]> ({source}, w{n})")
        lines.append(f"[relu{n}] r{n} = Relu(c{n})")
    text = f"g (float[N, 3, 96, 96] x) => (float[N, 32, 96, 96] r5) {{ {' '.join(lines)} }}"
    quantization.quantize_static(
        onnx_file(folder, text, **weights),
        folder / "quantised.onnx",
        Images(),
        activation_type=quantization.QuantType[request.param],
    )
    return partitioner.load(folder / "quantised.onnx")


@pytest.mark.parametrize("cuts", [None, ["r0_DequantizeLinear", "r2_QuantizeLinear"]])
def test_cuts_between_groups_give_the_very_same_numbers(model, cuts, tmp_path):
    plan = Plan.from_cuts(model, cuts) if cuts else Plan.balanced(model, 2)
    manifest = partitioner.split(model, plan, tmp_path)
    (expected,) = runtime_outputs(model.source.path, x=IMAGES)
    assert np.array_equal(partitioner.run(tmp_path, IMAGES)["r5"], expected)
    assert manifest["verification"]["max_abs_error"] == 0


@pytest.mark.parametrize("stages", [2, 3, 5, 6])
def test_automatic_cuts_carry_integers(model, stages):
    ends = [stage.nodes[-1] for stage in Plan.balanced(model, stages).stages[:-1]]
    assert {model.graph.by_id[end].op for end in ends} == {"QuantizeLinear"}


def test_a_cut_inside_a_group_is_never_reported_as_exact(model, tmp_path):
    plan = Plan.from_cuts(model, [f"conv{n}" for n in range(5)])
    error = refusal(partitioner.split, model, plan, tmp_path, inputs=IMAGES)
    assert "one quantised group" in error.detail
    assert error.data["verification"]["max_abs_error"] > 0


def test_a_dynamically_quantised_product_and_a_written_out_gelu_stay_whole(tmp_path):
    text = """g (float[N, 4] x) => (float[N, 4] y) {
        [product] a = MatMul(x, w)
        scaled = Div(a, root) error = Erf(scaled) shifted = Add(error, one) gelu = Mul(a, shifted)
        y = Softmax(gelu)
    }"""
    constants = {"root": np.array(2**0.5, "float32"), "one": np.array(1, "float32")}
    path = onnx_file(tmp_path, text, w=noise(4, 4), **constants)
    quantization.quantize_dynamic(path, tmp_path / "dynamic.onnx")
    graph = partitioner.load(tmp_path / "dynamic.onnx").graph
    pairs = {(graph.by_id[a].op, graph.by_id[b].op) for a, b in quantised_pairs(graph)}
    assert pairs >= {("DynamicQuantizeLinear", "MatMulInteger"), ("MatMulInteger", "Cast")}
    assert pairs >= {("Cast", "Mul"), ("Div", "Erf"), ("Erf", "Add"), ("Add", "Mul")}
    assert not list(quantised_pairs(partitioner.load(path).graph))
