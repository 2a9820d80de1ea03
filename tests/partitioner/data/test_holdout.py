"""Which rows a validation split holds out."""

import json

import keras
import numpy as np
import pytest
from click.testing import CliRunner

import partitioner
from partitioner.cli.commands import cli
from partitioner.data.batches import Reader
from partitioner.data.binding import bind
from partitioner.data.holdout import note_last_rows, stratify
from partitioner.data.reading import read_data
from partitioner.progress import Progress
from partitioner.training.federated.division import class_numbers
from partitioner.training.fit import Fit
from tests.support.data import picture, write_folder

# An image's grey is its row, so the classes begin at 0, 20 and 30.
CLASSES = np.repeat([0, 1, 2], [20, 10, 10])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.keras"
    steps = [keras.layers.Flatten(), keras.layers.Dense(3, "softmax")]
    keras.Sequential([keras.Input((1, 1, 1)), *steps]).save(path)
    return path


@pytest.fixture(scope="module")
def graph(model):
    return partitioner.load(model).graph


@pytest.fixture
def images(tmp_path):
    files = {f"{label}/{row:02}.png": picture(row) for row, label in enumerate(CLASSES)}
    return write_folder(tmp_path / "images", files)


def bound(data, graph, folder, **options):
    fit = Fit(validation_split=0.2, raw_pixels=True, **options)
    return bind(read_data(data, folder, graph, fit, Progress()), graph, fit)


def rows_of(part, folder):
    reader, rows = Reader(folder, 0), np.arange(part.start, part.stop)
    greys, labels = (reader.read(*f.values(), rows, None) for f in (part.inputs, part.labels))
    found = greys.ravel().astype(int)
    np.testing.assert_array_equal(labels, CLASSES[found])
    np.testing.assert_array_equal(labels, class_numbers(part, folder))
    return found.tolist()


def held_out(images, graph, folder, seed):
    binding = stratify(bound(images, graph, folder), folder, seed)
    training, validation = (rows_of(p, folder) for p in (binding.training, binding.validation))
    assert sorted(training + validation) == list(range(40))
    return validation


def test_a_seeded_share_of_each_class_of_images_is_held_out(images, graph, tmp_path):
    first, again, other = (held_out(images, graph, tmp_path, seed) for seed in (0, 0, 1))
    assert np.bincount(CLASSES[first]).tolist() == np.bincount(CLASSES[other]).tolist() == [4, 2, 2]
    assert first == again != other


@pytest.mark.parametrize(
    ("labels", "loss", "warns"),
    [
        (CLASSES, None, True),
        (np.eye(3)[CLASSES], None, True),
        (np.repeat([0, 1], [38, 2]), None, True),
        (np.arange(40) % 3, None, False),
        (np.linspace(0, 1, 40), "mse", True),
        (np.arange(40) * 0.37 % 1, "mse", False),
    ],
)
def test_arrays_lose_their_last_rows_with_a_warning_if_those_differ(
    labels, loss, warns, graph, tmp_path
):
    if loss:
        one_unit = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        graph = partitioner.load(one_unit).graph
    binding = note_last_rows(
        bound((np.zeros((40, 1)), labels), graph, tmp_path, loss=loss), tmp_path
    )
    assert (binding.validation.start, binding.validation.stop) == (32, 40)
    assert ("very different labels" in binding.notes[-1]) == warns


def test_the_command_validates_on_those_images_and_an_old_checkpoint_keeps_its_own(
    model, graph, images, tmp_path
):
    def train(*flags):
        words = ["train", model, "--data", images, "--validation-split", 0.2, "--raw-pixels"]
        words += ["--checkpoint-dir", tmp_path / "saves", "--out", tmp_path / "out.keras", "--json"]
        return json.loads(CliRunner().invoke(cli, list(map(str, [*words, *flags]))).stdout)

    def keras_loss(rows):
        trained = keras.saving.load_model(tmp_path / "out.keras")
        trained.compile(loss="sparse_categorical_crossentropy")
        loss = trained.evaluate(np.float32(rows).reshape(-1, 1, 1, 1), CLASSES[rows], verbose=0)
        return pytest.approx(loss, rel=1e-4)

    result = train()
    assert result["data"]["classes"] == {"0": 20, "1": 10, "2": 10}
    assert result["history"]["val_loss"][-1] == keras_loss(held_out(images, graph, tmp_path, 0))

    pointer = tmp_path / "saves" / "checkpoint.json"
    document = json.loads(pointer.read_text())
    assert document.pop("stratified")
    pointer.write_text(json.dumps(document))
    resumed = train("--resume", "--epochs", 2)
    assert resumed["history"]["val_loss"][-1] == keras_loss(list(range(32, 40)))
    assert any("Start a new run" in note for note in resumed["notes"])
