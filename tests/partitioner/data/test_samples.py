import keras
import numpy as np
from keras import layers

from partitioner.data.samples import as_feeds, generate, read_arrays
from tests.support.models import open_here, refusal


def graph_of(tmp_path, inputs, outputs):
    keras.Model(inputs, outputs).save(tmp_path / "model.keras")
    return open_here(tmp_path / "model.keras").graph


def test_generated_inputs_keep_to_vocabularies_and_hold_padding(tmp_path):
    tokens, series = keras.Input((40,), name="tokens"), keras.Input((None, 3), name="series")
    embedded = layers.Embedding(7, 3)(layers.Reshape((20, 2))(tokens))
    feeds = generate(
        graph_of(tmp_path, [tokens, series], [embedded, layers.Masking(-1)(series)]), 4
    )
    assert set(feeds["tokens"].ravel()) == set(range(7))
    assert feeds["tokens"].dtype == "float32"
    assert not feeds["tokens"][0, 20:].any()
    assert (feeds["series"][0, -1] == -1).all()
    assert (feeds["series"][1] != -1).all()


def test_an_open_image_size_is_asked_for(tmp_path):
    image = keras.Input((None, None, 3), name="image")
    graph = graph_of(tmp_path, image, layers.Conv2D(2, 3)(image))
    assert graph.shapes_needed == ["image"]
    assert '`input_shapes={"image": [1, 224, 224, 3]}`' in refusal(generate, graph, 1).detail


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}], dtype=object))
    assert "Python objects" in refusal(read_arrays, tmp_path / "objects.npz").detail


def test_pickled_arrays_beside_the_inputs_do_no_harm(tmp_path):
    np.savez(tmp_path / "both.npz", x=np.ones((1, 2)), names=np.array([{}], dtype=object))
    port = {"id": "x", "name": "x", "shape": None, "dtype": "float32"}
    assert as_feeds([port], tmp_path / "both.npz")["x"].tolist() == [[1, 1]]
    error = refusal(as_feeds, [{**port, "name": "names"}], tmp_path / "both.npz")
    assert "'names' holds Python objects" in error.detail
