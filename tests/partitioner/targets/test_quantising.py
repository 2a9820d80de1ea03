"""The targets onnxruntime-int8 and onnxruntime-int4."""

import tracemalloc
from collections import Counter

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from keras import layers
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import partitioner
from partitioner import Plan
from partitioner.execution.bundle.compare import INT4_TOLERANCE, compare
from partitioner.plan import runtimes
from partitioner.plan.summary import summarise_plan
from partitioner.targets.quantising import packing, writing
from tests.support.models import refusal
from tests.support.onnx_models import onnx_file, onnx_model, runtime_outputs

INT8, INT4 = "onnxruntime-int8", "onnxruntime-int4"
MLP = """
mlp (float[N, 200] x) => (float[N, 64] y) {
    a = MatMul(x, u)
    b = Tanh(a)
    c = Gemm<transB = 1>(b, v, bias)
    y = Tanh(c)
}"""
CONVOLUTIONS = """
net (float[N, 8, 12, 12] x) => (float[N, 10] logits) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first)
    b = BatchNormalization(a, ones, shift, shift, ones)
    c = Relu(b)
    d = Conv<pads = [1, 1, 1, 1]>(c, second, shift)
    e = Add(c, d)
    f = GlobalAveragePool(e)
    g = Flatten(f)
    logits = MatMul(g, head)
}"""


def normal(*shape, scale=1):
    return np.random.default_rng(shape).normal(0, scale, shape).astype("float32")


def error(actual, expected):
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))


def ops(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def mlp_file(folder):
    weights = {"u": normal(200, 512, scale=0.05), "v": normal(64, 512, scale=0.05)}
    return onnx_file(folder, MLP, **weights, bias=normal(64, scale=0.1))


def convolutions_model(opset=21):
    kernels = {"first": normal(64, 8, 3, 3, scale=0.1), "second": normal(64, 64, 3, 3, scale=0.05)}
    others = {"ones": np.ones(64, "float32"), "shift": normal(64), "head": normal(64, 10)}
    return onnx_model(CONVOLUTIONS, opset, **kernels, **others)


def quantised(folder, model, bits, **feeds):
    """The new file, its notes, and its error against the old one in ONNX Runtime."""
    (scratch := folder / "scratch").mkdir()
    onnx.save_model(model, scratch / "float.onnx")
    path = folder / "small.onnx"
    notes = writing.write(scratch / "float.onnx", path, bits, list(feeds.values()))
    pairs = zip(*(runtime_outputs(p, **feeds) for p in (path, scratch / "float.onnx")), strict=True)
    return path, " ".join(notes), max(error(*pair) for pair in pairs)


def test_each_stage_has_its_own_bits_and_the_size_that_was_planned(tmp_path):
    model, x = partitioner.load(mlp_file(tmp_path)), normal(8, 200)
    plan = Plan.from_cuts(model, ["b"], [INT8, INT4])
    manifest = partitioner.split(model, plan, tmp_path / "out", inputs=x)
    middle, last = manifest["verification"]["tensors"]
    assert (middle["tolerance"], last["tolerance"]) == (0.25, 0.5)
    assert 0.001 < middle["relative_error"] < 0.02 < last["relative_error"] < 0.12
    (expected,) = runtime_outputs(tmp_path / "model.onnx", x=x)
    (b,) = runtime_outputs(tmp_path / "out/stage_1.onnx", x=x)
    (y,) = runtime_outputs(tmp_path / "out/stage_2.onnx", b=b)
    assert last["relative_error"] == pytest.approx(error(y, expected))
    accuracy = manifest["verification"]["accuracy"]
    assert accuracy["agreement"] == np.mean(y.argmax(1) == expected.argmax(1))
    assert accuracy["lossy"] == ["int8 in stage 1", "int4 in stage 2"]
    estimates = summarise_plan(model.graph, plan)["stages"]
    for stage, estimate in zip(manifest["stages"], estimates, strict=True):
        written = onnx.load(tmp_path / "out" / stage["file"]).graph.initializer
        assert estimate["weight_bytes"] == sum(len(tensor.raw_data) for tensor in written)
        assert estimate["memory_bytes"] == pytest.approx(stage["bytes"], rel=0.15)
    assert not any(path.name.startswith("tmp") for path in (tmp_path / "out").iterdir())


@pytest.mark.parametrize("bits", [8, 4])
def test_packing_in_parts_gives_what_the_runtimes_own_pass_gives(tmp_path, monkeypatch, bits):
    monkeypatch.setattr(packing, "_VALUES_AT_ONCE", 1000)
    model = onnx_model(
        "m (float[N, 70] x) => (float[N, 45] y) {y = MatMul(x, w)}", w=normal(70, 45)
    )
    path, _, _ = quantised(tmp_path, model, bits, x=(x := normal(3, 70)))
    theirs = MatMulNBitsQuantizer(model, bits=bits, block_size=32, accuracy_level=4)
    theirs.process()
    expected = runtime_outputs(theirs.model.model.SerializeToString(), x=x)
    np.testing.assert_array_equal(runtime_outputs(path, x=x), expected)


@pytest.mark.parametrize(
    "body",
    [
        "y = Gemm<alpha = 0.5, beta = 2.0, transA = 1>(x, w, bias)",
        "y = Gemm<transB = 1>(x, w)",
        "t = Transpose(w) i = Identity(t) y = MatMul(x, i)",
        "c = Cast<to = 1>(half) y = MatMul(x, c)",
        "c = Cast<to = 10>(x) h = MatMul(c, half) y = Cast<to = 1>(h)",
        "a = MatMul(x, w) y = MatMul(a, w)",
        """y = If(yes)<then_branch = t () => (float[64, 64] a) {a = MatMul(x, w)},
            else_branch = e () => (float[64, 64] b) {b = Neg(x)}>""",
    ],
)
def test_products_are_packed_however_their_weights_are_written(tmp_path, body):
    w = normal(64, 64)
    weights = {"w": w, "half": w.astype("float16"), "bias": normal(64), "yes": np.array(True)}
    model = onnx_model(f"m (float[64, 64] x) => (float[64, 64] y) {{{body}}}", **weights)
    path, notes, off = quantised(tmp_path, model, 8, x=normal(64, 64, 1)[..., 0])
    assert 0 < off < 0.02
    assert "in 8 bits" in notes
    assert path.stat().st_size < 1.6 * w.size


@pytest.mark.parametrize(("is_tied", "depth"), [(True, 256), (False, 256), (False, 262)])
def test_a_vocabulary_is_stored_once_and_a_head_keeps_8_bits(tmp_path, is_tied, depth):
    head = "t = Transpose(words) y = MatMul(e, t)" if is_tied else "y = Neg(e)"
    text = f"m (int64[N, S] ids) => (float[N, S, D] y) {{e = Gather(words, ids) {head}}}"
    model = onnx_model(text, words=normal(30_000, depth))
    path, notes, off = quantised(tmp_path, model, 4, ids=np.array([[0, 7, 29_999, -2]]))
    assert off < (0.02 if is_tied else 0.1)
    assert ("a head over a vocabulary" in notes) == is_tied
    graph = partitioner.load(tmp_path / "scratch/float.onnx", input_shapes={"ids": (1, 4)}).graph
    size = path.stat().st_size
    assert runtimes.get(INT4).weight_bytes(graph, graph.nodes) == pytest.approx(size, abs=4000)
    assert size < 30_000 * depth * (1.2 if is_tied else 0.75)


def test_what_stays_in_float_is_named_with_the_reason(tmp_path):
    text = """m (float[N, 64] x, int64[N] i) => (float[N, 64] y) {
        a = Einsum<equation = "ab,bc->ac">(x, w) b = Gather(mask, i) y = Max(a, b)}"""
    model = onnx_model(text, w=normal(64, 64), mask=np.triu(np.full((64, 64), -np.inf, "float32")))
    _, notes, off = quantised(tmp_path, model, 4, x=normal(2, 64), i=np.array([3, 60]))
    assert off == 0
    assert "16 KiB that Einsum nodes read stay in float ('w')" in notes
    assert "Gather nodes read stay in float ('mask'): only a finite matrix" in notes


def test_a_large_stage_is_packed_from_disk_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(partitioner.limits, "SMALL_MODEL_BYTES", 1000)
    monkeypatch.setattr(packing, "_VALUES_AT_ONCE", 2**16)
    body = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(16))
    weights = {f"w{n}": np.roll(normal(512, 512, scale=0.04), n, 0) for n in range(16)}
    model = onnx_model(f"m (float[N, 512] x0) => (float[N, 512] x16) {{{body}}}", **weights)
    (tmp_path / "scratch").mkdir()
    source, path = tmp_path / "scratch/float.onnx", tmp_path / "small.onnx"
    onnx.save_model(model, source, save_as_external_data=True)
    (expected,) = runtime_outputs(source, x0=normal(2, 512))
    tracemalloc.start()
    writing.write(source, path, 8, ())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * weights["w0"].nbytes
    (tmp_path / "scratch").rename(tmp_path / "gone")
    assert path.stat().st_size < 20_000 < (tmp_path / "small.onnx.data").stat().st_size
    assert error(runtime_outputs(path, x0=normal(2, 512))[0], expected) < 0.05


@pytest.mark.parametrize("opset", [11, 21])
def test_convolutions_run_as_integer_kernels(tmp_path, opset):
    path, notes, off = quantised(tmp_path, convolutions_model(opset), 4, x=normal(6, 8, 12, 12))
    assert 0 < off < 0.02
    assert "2 convolutions in 8 bits (ONNX Runtime has none in 4)" in notes
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, settings)
    fused = ops(tmp_path / "fused.onnx")
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["BatchNormalization"]) == (2, 1, 0)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions_that_integers_would_spoil_only_store_them(tmp_path, op):
    """One channel fills the range, and the answer lies in the others."""
    x, kernel = normal(4, 32, 6, 6) + 50, normal(32, 32, 3, 3)
    x[:, 0] *= 1000
    kernel[(slice(None), 0) if op == "Conv" else 0] = 0
    text = f"m (float[N, 32, 6, 6] x) => (float[N, 32, H, W] y) {{y = {op}(x, kernel)}}"
    path, notes, off = quantised(tmp_path, onnx_model(text, kernel=kernel), 8, x=x)
    assert "compute in float and no faster. In integers, the stage was off by" in notes
    assert ops(path) == {"DequantizeLinear": 1, op: 1}
    assert path.stat().st_size < 0.3 * kernel.nbytes
    # Without padding, the corrected bias takes away nearly all of the error.
    assert off < (0.001 if op == "Conv" else 0.02)


def test_a_transformers_one_convolution_computes_in_float(tmp_path):
    products = " ".join(f"x{n + 1} = MatMul(x{n}, w)" for n in range(5))
    text = f"m (float[N, 3, 32] x) => (float[N, 8, 32] x5) {{x0 = Conv(x, kernel) {products}}}"
    model = onnx_model(text, kernel=normal(8, 3, 1), w=normal(32, 32))
    path, notes, off = quantised(tmp_path, model, 8, x=normal(2, 3, 32))
    assert ops(path) == {"DequantizeLinear": 1, "Conv": 1, "MatMulNBits": 5}
    assert "Among so many products" in notes
    assert off < 0.03


def test_sparse_weights_are_refused_and_not_lost(tmp_path):
    model = onnx_model("m (float[N, 4] x) => (float[N, 4] y) {y = Add(x, s)}")
    values, places = onnx.numpy_helper.from_array(normal(1), "s"), np.array([3])
    sparse = onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(places), [4])
    model.graph.sparse_initializer.append(sparse)
    with pytest.raises(ValueError, match="sparse weights"):
        quantised(tmp_path, model, 8, x=normal(2, 4))


def test_only_convolutions_need_samples_and_few_are_noted(tmp_path):
    onnx.save_model(convolutions_model(), tmp_path / "net.onnx")
    model, out = partitioner.load(tmp_path / "net.onnx"), tmp_path / "out"
    plan = Plan.from_cuts(model, ["c"], INT8)
    assert refusal(partitioner.split, model, plan, out).code == "calibration_needed"
    manifest = partitioner.split(model, plan, out, inputs=normal(3, 8, 12, 12))
    assert "ranges come from only 3 samples" in manifest["notes"][-1]
    estimate = summarise_plan(model.graph, plan)["stages"][1]
    assert estimate["weight_bytes"] == pytest.approx(manifest["stages"][1]["bytes"], rel=0.1)
    head = Plan.from_cuts(model, ["g"], ["onnxruntime", INT8])
    assert partitioner.split(model, head, out)["verification"]["inputs"] == "generated"


def test_a_keras_model_is_quantised_after_its_conversion(tmp_path):
    picture, extra = keras.Input((8, 8, 3)), keras.Input((40,))
    features = layers.Flatten()(layers.Conv2D(8, 3, activation="relu")(picture))
    joined = layers.Dense(64)(layers.Concatenate()([extra, features]))
    original = keras.Model([picture, extra], joined)
    model, inputs = partitioner.load(original), [normal(20, 8, 8, 3), normal(20, 40)]
    manifest = partitioner.split(model, Plan.whole(model, INT4), tmp_path, inputs=inputs)
    assert "1 matrix product in 4 bits, 1 convolution in 8 bits" in manifest["notes"][0]
    (actual,) = partitioner.run(tmp_path, inputs).values()
    assert 0.02 < error(actual, original(inputs).numpy()) < 0.12


@pytest.mark.parametrize(
    "damage",
    [lambda b: b << 4 | b >> 4, lambda b: np.roll(b, 1, axis=0), lambda b: np.full_like(b, 0x88)],
)
def test_a_broken_int4_stage_is_past_the_limit(tmp_path, damage):
    x = normal(8, 200)
    path, _, off = quantised(tmp_path, onnx.load(mlp_file(tmp_path)), 4, x=x)
    assert off < INT4_TOLERANCE / 3
    model = onnx.load(path)
    (blocks,) = (tensor for tensor in model.graph.initializer if tensor.name == "u_Q4")
    blocks.raw_data = damage(onnx.numpy_helper.to_array(blocks)).tobytes()
    (actual,) = runtime_outputs(model.SerializeToString(), x=x)
    (expected,) = runtime_outputs(tmp_path / "model.onnx", x=x)
    assert not compare(expected, actual, INT4_TOLERANCE)["passed"]


def test_a_quantised_model_is_told_where_it_runs(tmp_path):
    quantize_dynamic(mlp_file(tmp_path), tmp_path / "dynamic.onnx")
    packed, _, _ = quantised(tmp_path, onnx.load(tmp_path / "model.onnx"), 8, x=normal(1, 200))
    for model in map(partitioner.load, (tmp_path / "dynamic.onnx", packed)):
        whole = refusal(partitioner.split, model, Plan.whole(model, INT4), tmp_path / "out")
        for detail in (whole.detail, refusal(Plan.balanced, model, 2, INT4).detail):
            assert "quantised there already" in detail
            assert "runs as it is on 'onnxruntime'" in detail


def test_they_are_profiled_but_auto_never_takes_them(tmp_path):
    model = partitioner.load(mlp_file(tmp_path))
    (profiled,) = partitioner.profile(model, [INT4])["targets"]
    assert profiled["failure"] is None
    assert summarise_plan(model.graph, Plan.whole(model, INT4))["stages"][0]["profiled"]
    (chosen,) = summarise_plan(model.graph, Plan.whole(model, "auto"))["stages"]
    assert chosen["target"] == "onnxruntime"
