import keras
from keras import layers

import partitioner


def test_offload_finds_by_trying_what_a_runtime_cannot_convert(tmp_path):
    x = keras.Input((4,))
    squashed = layers.Dense(4, activation="tanh", name="b")(layers.Dense(4, name="a")(x))
    y = layers.Dense(2, name="d")(layers.Dense(4, name="c")(keras.ops.erfinv(squashed)))
    model = partitioner.load(keras.Model(x, y))
    proposal = partitioner.offload(model, "onnxruntime", min_segment=2)
    assert [stage.target for stage in proposal.plan.stages] == ["onnxruntime", "tf", "onnxruntime"]
    assert "Erfinv" in proposal.report["left_on_fallback"][0]["reason"]
    assert partitioner.split(model, proposal.plan, tmp_path / "out")["verification"]["passed"]


def test_the_precision_proposal_keeps_large_values_and_softmax_in_float32():
    steps = [layers.Rescaling(1e6, name="up"), layers.Rescaling(1e-6, name="down")]
    steps += [layers.Dense(4, name="a"), layers.Dense(4, name="b"), layers.Softmax(name="out")]
    plan = partitioner.offload(
        keras.Sequential([keras.Input((4,)), *steps]), "tf-fp16", min_segment=2
    ).plan
    assert [(s.nodes[-1], s.target) for s in plan.stages] == [
        ("down", "tf"),
        ("b", "tf-fp16"),
        ("out", "tf"),
    ]
