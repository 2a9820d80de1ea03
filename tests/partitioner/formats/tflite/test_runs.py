"""The runs of the unsplit model: the reference, and those that size its inputs."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from partitioner.formats.tflite import rewritten
from partitioner.formats.tflite.packing import write_model
from partitioner.graph.indivisible import indivisible_note
from tests.support.models import assert_close, noise, open_here, refusal
from tests.support.tflite import Draft, chain, converted, oracle, pipeline, traced


def test_a_fault_in_the_writer_does_not_reach_the_reference(tmp_path, monkeypatch):
    def faulty(model, *rest):
        model.operatorCodes = [schema.OperatorCodeT(schema.BuiltinOperator.TANH)] * 2
        write_model(model, *rest)

    monkeypatch.setattr(rewritten, "write_model", faulty)
    opened, feeds = open_here(chain("ABS", "NEG").save(tmp_path)), {"x": noise(1, 4)}
    assert_close(opened.evaluate(feeds, ["neg"])["neg"], np.tanh(np.tanh(feeds["x"])))
    assert_close(opened.run_original(feeds)["neg"], -np.abs(feeds["x"]))


def test_the_reference_runs_the_chosen_signature(tmp_path):
    path = converted(
        tmp_path,
        first=traced(lambda x: {"y": tf.sin(x)}, x=(None, 3)),
        second=traced(lambda x: {"y": tf.cos(x)}, x=(None, 3)),
        unrunnable=traced(lambda x: {"y": tf.linalg.det(x)}, x=(3, 3)),
    )
    for signature, function in ((None, np.sin), ("first", np.sin), ("second", np.cos)):
        opened = open_here(path, signature=signature)
        for sample in (noise(2, 3), noise(5, 3)):
            (result,) = opened.run_original({opened.graph.inputs[0].tensor: sample}).values()
            assert_close(result, function(sample))


def recurrent_model():
    """Its sequences have any length, so reading it runs it."""
    draft = Draft()
    open_length = {"shapeSignature": [1, -1, 4]}
    x, y, z = (draft.tensor(name, (1, 1, 4), **open_length) for name in "xyz")
    weights = [
        draft.tensor(f"weight_{seed}", shape, values=noise(*shape, seed=seed) / 3)
        for seed, shape in enumerate([(4, 4), (4, 4), (4,)])
    ]
    state = draft.tensor("state", (1, 4), isVariable=True)
    options = schema.SequenceRNNOptionsT()
    draft.operator("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *weights, state], [y], options)
    draft.operator("NEG", [y], [z])
    draft.graph.inputs, draft.graph.outputs = [x], [z]
    return draft


def test_state_advances_once_a_trial_from_where_the_file_starts(tmp_path):
    path, sample = recurrent_model().save(tmp_path), noise(1, 2, 4)
    opened = open_here(path, samples={"x": sample})
    stages, interpreter = pipeline(opened, tmp_path), Interpreter(str(path))
    interpreter.resize_tensor_input(0, sample.shape)
    interpreter.allocate_tensors()
    seen = []
    for _ in range(3):
        interpreter.set_tensor(0, sample)
        interpreter.invoke()
        seen.append(interpreter.get_tensor(2))
        assert_close(opened.evaluate({"x": sample}, ["y", "z"])["z"], seen[-1])
        assert_close(opened.run_original({"x": sample})["z"], seen[-1])
        assert_close(stages(sample), seen[-1])
    assert np.abs(seen[0] - seen[1]).max() > 0.01


def quantised_pair():
    """A product between two roundings, as quantisation-aware training leaves it."""
    draft = Draft()

    def rounded(name, source):
        steps = schema.QuantizationParametersT(scale=[0.05], zeroPoint=[3])
        middle = draft.tensor(f"{name}_int8", (1, 16), "INT8", quantization=steps)
        draft.operator("QUANTIZE", [source], [middle])
        draft.operator("DEQUANTIZE", [middle], [result := draft.tensor(name, (1, 16))])
        return result

    draft.graph.inputs = [draft.tensor("x", (1, 16))]
    kernel = draft.tensor("kernel", (16, 16), values=noise(16, 16) / 4)
    reads, product = [rounded("a", 0), kernel, -1], draft.tensor("product", (1, 16))
    draft.operator("FULLY_CONNECTED", reads, [product], schema.FullyConnectedOptionsT())
    draft.graph.outputs = [rounded("b", product)]
    return draft


def test_a_cut_between_quantising_and_dequantising_changes_nothing(tmp_path):
    path, sample = quantised_pair().save(tmp_path), noise(1, 16, seed=1)
    np.testing.assert_array_equal(pipeline(open_here(path), tmp_path)(sample), oracle(path, sample))


def test_only_nodes_that_draw_numbers_are_marked_random(tmp_path):
    def looped(step, x):
        return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, step(y)), (0, x))[1]

    def noisy(x):
        x = looped(tf.tanh, x) + tf.random.uniform((2, 4))
        return {"y": looped(lambda y: y + tf.random.normal((2, 4)), x)}

    graph = open_here(converted(tmp_path, noisy=traced(noisy, x=(2, 4)))).graph
    marked = [(node.op, node.attrs.get("random", False)) for node in graph.operations]
    assert sorted(marked) == [
        ("ADD", False),
        ("RANDOM_UNIFORM", True),
        ("WHILE", False),
        ("WHILE", True),
    ]


@pytest.fixture(scope="module")
def framed(tmp_path_factory):
    """It takes whole frames of five values, and a scalar."""

    def frames(audio, gain):
        return {"y": tf.tanh(tf.reshape(audio, (1, -1, 5))) * gain}

    return converted(
        tmp_path_factory.mktemp("framed"), run=traced(frames, audio=(1, None), gain=())
    )


def test_a_length_that_fails_is_called_a_guess(framed):
    error = refusal(open_here, framed)
    assert "(1, 32) was a guess" in error.detail
    assert "`input_shapes" in error.detail


@pytest.mark.parametrize("length", [10, 0])
def test_samples_give_the_length_beside_a_scalar(framed, length, tmp_path):
    samples = {"run_audio:0": noise(1, length), "run_gain:0": np.array(2, "float32")}
    opened = open_here(framed, samples=samples)
    assert opened.graph.guessed == ()
    assert opened.graph.tensors[opened.graph.outputs[0].tensor].example == (1, length // 5, 5)
    result = pipeline(opened, tmp_path)(*(samples[port.name] for port in opened.graph.inputs))
    expected = 2 * np.tanh(samples["run_audio:0"]).reshape(1, length // 5, 5)
    np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


def test_an_operator_without_a_kernel_is_blamed_whatever_the_length(tmp_path):
    path = converted(tmp_path, run=traced(lambda x: {"y": tf.linalg.det(x)}, x=(3, None)))
    error = refusal(open_here(path).graph.require_runnable)
    assert error.code == "runtime_refused"
    assert "MatrixDeterminant" in error.detail


def test_weights_inside_a_loop_are_counted(tmp_path):
    def repeated(x):
        def step(i, y):
            return i + 1, tf.tanh(y @ noise(64, 64))

        return {"y": tf.while_loop(lambda i, y: i < 3, step, (0, x))[1] * 2}

    graph = open_here(converted(tmp_path, run=traced(repeated, x=(2, 64)))).graph
    assert 64 * 64 <= graph.params < 64 * 65
    assert "The WHILE node" in indivisible_note(graph)


def test_an_output_that_is_stored_gets_a_stage(tmp_path):
    draft, anchors = chain("ABS"), noise(2, 3)
    draft.graph.outputs = [draft.tensor("anchors", (2, 3), values=anchors), *draft.graph.outputs]
    opened = open_here(draft.save(tmp_path))
    np.testing.assert_array_equal(pipeline(opened, tmp_path)(noise(1, 4)), anchors)
    np.testing.assert_array_equal(opened.run_original({"x": noise(1, 4)})["anchors"], anchors)
