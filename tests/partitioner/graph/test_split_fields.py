import keras
from keras import layers

from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from tests.support.models import open_here


def test_a_splits_field_covers_every_tensor_that_crosses_it(tmp_path):
    x = keras.Input((16, 16, 1))
    wide = layers.Conv2D(1, 7, 2, "same", name="wide")(x)
    narrow = layers.Conv2D(1, 3, 2, "same", name="narrow")(x)
    pooled = layers.GlobalAveragePooling2D(keepdims=True, name="pooled")(x)
    resized = layers.Resizing(8, 8, name="resized")(x)
    keras.Model(x, layers.Add(name="sum")([wide, narrow, pooled, resized])).save(
        tmp_path / "m.keras"
    )
    graph = open_here(tmp_path / "m.keras").graph
    plan = Plan.from_cuts(graph, ["wide", "narrow", "pooled", "resized"])
    *known, unknown = (split["receptive_field"] for split in summarise_plan(graph, plan)["splits"])
    assert [(field["size"], field["stride"]) for field in known] == [([7, 7], [2, 2])] * 3
    assert [field["whole_input"] for field in known] == [False, False, True]
    assert unknown is None
