import io
import zipfile

import numpy as np
import psutil
import pytest
from PIL import Image

from partitioner.data.batches import Reader, epoch_order, share_out
from partitioner.data.binding import Feed, bind
from partitioner.data.builtin import BUILTINS
from partitioner.data.reading import read_data
from partitioner.progress import Progress
from partitioner.training.fit import Fit
from tests.support.models import noise, refusal

IMAGES, CLASSES = np.full((4, 28, 28), 51, "uint8"), np.arange(4)


def first_batch(graph, data, tmp_path, **options):
    fit = Fit(**options)
    binding = bind(read_data(data, tmp_path, graph, fit, Progress()), graph, fit)
    part, reader = binding.training, Reader(tmp_path, 0)
    feeds = (*part.inputs.values(), *part.labels.values())
    return *(reader.read(feed, np.arange(len(part))[:4], 0) for feed in feeds), binding


def test_harmless_differences_are_handled_and_reported(zoo, tmp_path):
    x, y, binding = first_batch(
        zoo("lenet5").graph, (IMAGES, CLASSES[:, None]), tmp_path, loss="categorical_crossentropy"
    )
    np.testing.assert_allclose(x, np.full((4, 28, 28, 1), 0.2, "float32"), rtol=1e-6, strict=True)
    np.testing.assert_array_equal(y, np.eye(10)[:4])
    assert all(word in " ".join(binding.notes) for word in ("reshaped", "255", "one-hot"))
    assert binding.validation is None


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ((noise(4, 32, 32, 3), CLASSES), "shape (28, 28, 1), and 'arr_0' has (32, 32, 3)"),
        ((IMAGES, CLASSES + 7), "labels from 0 to 9, and 'arr_1' has 7 to 10"),
        ((IMAGES, CLASSES / 2), "with fractions"),
        ((IMAGES, CLASSES[:3]), "one row for each sample"),
        (
            (IMAGES * np.array([1, 1, np.nan, 1])[:, None, None], CLASSES),
            "NaN or infinity in row 2",
        ),
        ({"pictures": IMAGES, "y": CLASSES}, "needs arrays for 'image', 'classes'"),
        ("fashion-mnsit", "Did you mean 'fashion-mnist'"),
    ],
)
def test_a_mismatch_is_named(zoo, data, advice, tmp_path):
    assert advice in refusal(first_batch, zoo("lenet5").graph, data, tmp_path).detail


def test_image_folders_are_resized_to_the_model(zoo, tmp_path):
    with zipfile.ZipFile(tmp_path / "pets.zip", "w") as archive:
        for name, grey in (
            ("train/dog/1.PNG", 255),
            ("train\\cat\\2.png", 51),
            ("test/dog/3.png", 0),
        ):
            packed = io.BytesIO()
            Image.new("RGB", (50, 40), (grey,) * 3).save(packed, "PNG")
            archive.writestr(f"pets/{name}", packed.getvalue())
        archive.writestr("__MACOSX/pets/train/dog/._1.PNG", "x")
    x, y, binding = first_batch(zoo("lenet5").graph, tmp_path / "pets.zip", tmp_path)
    assert x.shape == (2, 28, 28, 1)
    assert (x.mean(axis=(1, 2, 3)).tolist(), y.tolist()) == (
        pytest.approx([0.2, 1], rel=1e-4),
        [0, 1],
    )
    assert len(binding.validation) == 1


def test_the_built_in_sets_suit_their_models(zoo, tmp_path):
    *_, binding = first_batch(zoo("lenet5").graph, "fashion-mnist-sample", tmp_path)
    labels = np.load(tmp_path / binding.training.labels["classes"].file)
    assert (np.bincount(labels).tolist(), len(binding.validation)) == ([600] * 10, 1000)
    source, target, y, _ = first_batch(zoo("lstm-attention").graph, "synthetic", tmp_path)
    assert (source.shape, target.dtype, y.shape) == ((4, 12), "int32", (4, 10))
    cifar = bind(BUILTINS["cifar100"].outline(), zoo("resnet18-gn").graph, Fit())
    assert cifar.training.inputs["image"].crop == (24, 24)


def test_crops_are_random_in_training_and_central_otherwise(tmp_path):
    np.save(tmp_path / "x.npy", np.tile(np.arange(16.0).reshape(4, 4, 1), (40, 1, 1, 1)))
    feed, reader = Feed("x.npy", (4, 4, 1), "float32", crop=(2, 2), flip=True), Reader(tmp_path, 0)
    assert reader.read(feed, np.arange(1), None).ravel().tolist() == [5, 6, 9, 10]
    batch = reader.read(feed, np.arange(40), 0)
    assert len(np.unique(batch, axis=0)) > 9
    np.testing.assert_array_equal(reader.read(feed, np.array([7]), 0)[0], batch[7])


def test_every_sample_counts_once_an_epoch(zoo, tmp_path):
    part = first_batch(zoo("lenet5").graph, "fashion-mnist-sample", tmp_path)[-1].training
    first, second = (epoch_order(part, True, 0, epoch) for epoch in (0, 1))
    assert sorted(first) == list(range(6000)) != first.tolist() != second.tolist()
    assert [[len(m) for m in share] for share in share_out(first[:7], 2, 3)] == [
        [2, 1, 1],
        [1, 1, 1],
    ]


def test_reading_a_large_file_does_not_hold_it_in_memory(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "float32", (400, 250_000)).flush()
    reader, before = Reader(tmp_path, 0), psutil.Process().memory_info().rss
    for rows in np.split(np.arange(400), 100):
        assert not reader.read(Feed("x.npy", (250_000,), "float32"), rows, 0).any()
    assert psutil.Process().memory_info().rss - before < 100e6


def test_python_objects_in_an_npz_are_left_out_and_never_unpickled(zoo, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    objects, graph = np.array([Trap()] * 4), zoo("lenet5").graph
    np.savez(tmp_path / "d.npz", x=IMAGES, y=CLASSES, names=objects, spare=CLASSES)
    _, y, binding = first_batch(graph, tmp_path / "d.npz", tmp_path)
    assert y.tolist() == [0, 1, 2, 3]
    assert "Left out: the array 'names', which holds Python objects." in binding.notes
    assert "Not given to the model: the arrays 'spare'." in binding.notes
    for name in ("y", "classes"):
        np.savez(tmp_path / "d.npz", x=IMAGES, **{name: objects})
        assert "Python objects" in refusal(first_batch, graph, tmp_path / "d.npz", tmp_path).detail
    assert not (tmp_path / "unpickled").exists()
