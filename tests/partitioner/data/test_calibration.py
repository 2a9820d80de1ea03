"""Verification and calibration read a data set as training does."""

import keras
import numpy as np
import onnx.parser
import pytest

import partitioner
from partitioner import DataFile
from partitioner.data.calibration import is_data_set, read_calibration, read_samples
from partitioner.progress import Progress
from tests.support.data import picture, write_folder, write_zip
from tests.support.models import refusal

# The label comes first, and the last feature could pass for one.
FEATURES = [[n, n % 2] for n in range(8)]
TABLE = "kind,id,size,flag\n" + "".join(f"{n // 4},r{n},{n},{flag}\n" for n, flag in FEATURES)


@pytest.fixture(scope="module")
def graph():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "softmax")])
    return partitioner.load(model).graph


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    return DataFile(tmp_path / "t.csv", label_column="kind", ignore_columns=["id"])


def onnx_graph(tmp_path, kind):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} g ({kind} x) => ({kind} y) {{ y = Identity(x) }}")
    onnx.save(model, tmp_path / "m.onnx")
    return partitioner.load(tmp_path / "m.onnx").graph


def samples(data, graph):
    (batch,) = read_samples(data, graph, Progress())[0].values()
    return batch


def test_samples_follow_the_reading_options(graph, table):
    np.testing.assert_array_equal(samples(table, graph), np.float32(FEATURES), strict=True)


def test_calibration_keeps_each_row_with_its_label(graph, table):
    found = read_calibration(table, graph, Progress())
    (first,), (judged,) = found.feeds.values(), found.judged.values()
    assert sorted([*first.tolist(), *judged.tolist()]) == FEATURES
    np.testing.assert_array_equal(found.labels, judged[:, 0] // 4)


def test_a_table_of_features_alone_needs_no_labels(graph, tmp_path):
    (tmp_path / "t.csv").write_text("size,flag\n" + "".join(f"{n},1\n" for n in range(500)))
    batch = samples(tmp_path / "t.csv", graph)
    assert batch.shape == (100, 2)
    assert set(batch[:, 1]) == {1}
    assert read_calibration(tmp_path / "t.csv", graph, Progress()).labels is None


def test_loose_images_fill_a_fixed_batch_with_the_channels_first(tmp_path):
    folder = write_folder(tmp_path / "photos", {"red.png": picture((255, 0, 51))})
    expected = np.broadcast_to(np.float32([1, 0, 0.2])[:, None, None], (2, 3, 5, 6))
    batch = samples(folder, onnx_graph(tmp_path, "float[2,3,5,6]"))
    np.testing.assert_allclose(batch, expected, rtol=1e-6, strict=True)


def test_calibration_keeps_to_a_fixed_batch(table, tmp_path):
    found = read_calibration(table, onnx_graph(tmp_path, "float[1,2]"), Progress())
    assert [batch.shape for own in (found.feeds, found.judged) for batch in own.values()] == [
        (1, 2)
    ] * 2


def test_pixels_do_not_wrap_around_in_an_int8_input(tmp_path):
    images = write_zip(tmp_path / "photos.zip", {"red.png": picture((255, 0, 51))})
    detail = refusal(samples, images, onnx_graph(tmp_path, "int8[1,5,6,3]")).detail
    assert "takes int8, and 'x' has 0 to 255" in detail


def test_arrays_are_told_from_data_sets_by_their_content(table, tmp_path):
    with (tmp_path / "upload").open("wb") as file:
        np.savez(file, x=np.zeros(2))
    images = write_zip(tmp_path / "images", {"1.png": picture(0)})
    assert all(map(is_data_set, [table, table.path, images, tmp_path, "mnist", DataFile("mnist")]))
    arrays = [np.zeros(2), [np.zeros(2)], {"x": 1}, DataFile(tmp_path / "upload"), "gone.npz", None]
    assert not any(map(is_data_set, arrays))
