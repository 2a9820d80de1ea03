"""Images in a folder for each class, zipped or not."""

import keras
import numpy as np
import pytest
from PIL import Image

from tests.support.data import encoded, picture, read_back, write_folder, write_zip
from tests.support.models import refusal


def read_layout(tmp_path, names, write=write_zip, **options):
    """The table, and for training and validation the class of each image that was read."""
    files = {name: picture(number) for number, name in enumerate(names)}
    table, arrays = read_back(write(tmp_path / "pets", files), **options)
    parts = [
        {
            names[grey]: table.classes[label]
            for grey, label in zip(arrays[f"x{part}"].ravel(), arrays[f"y{part}"], strict=True)
        }
        for part in ("", "_val")
        if f"x{part}" in arrays
    ]
    return table, *parts, *[{}] * (2 - len(parts))


def pets(*patterns):
    return {p.format(pet) + "/1.png": pet for p in patterns for pet in ("cats", "dogs")}


@pytest.mark.parametrize("write", [write_zip, write_folder])
@pytest.mark.parametrize(
    ("training", "validation", "left_out"),
    [
        (pets("Training/{}"), pets("Testing/{}"), []),
        (pets("d/train/{}"), pets("d/val/{}"), [*pets("d/test/{}")]),
        (pets("train/{}"), {}, ["test/1.png", "test/2.png"]),
        (pets("{}"), {}, ["test/1.png"]),
        (pets("train/{}"), {}, ["test1/images/1.png"]),
        (pets("{}"), {}, ["cats/.ipynb_checkpoints/1-checkpoint.png"]),
        (pets("{}/2023", "{}/2024"), {}, []),
        (pets("pets/{}"), {}, ["pets/cover.png", "logo.png"]),
        (pets("train/{}"), {"val/CATS/1.png": "cats"}, ["val/birds/1.png"]),
        (pets("seg_train/seg_train/{}"), pets("seg_test/seg_test/{}"), ["seg_pred/a/1.png"]),
        (pets("{}/train"), pets("{}/test"), []),
        (pets("data/{}"), pets("validation_set/{}"), []),
        (pets("test/{}"), {}, []),
        ({f"{name}/1.png": name for name in ("car", "test_tube", "train", "valid")}, {}, []),
        (
            {"train/car/1.png": "car", "train/train/1.png": "train"},
            {"val/train/1.png": "train"},
            [],
        ),
        ({"Cats/1.png": "Cats", "cats/2.png": "Cats", "dogs/1.png": "dogs"}, {}, []),
        (pets("training_data/train/{}"), pets("training_data/val/{}"), []),
        (pets("test_project/train/{}"), pets("test_project/test/{}"), []),
        (pets("train/{}/train"), pets("train/{}/test"), []),
        (pets("traindata/{}"), pets("testdata/{}"), []),
        (pets("training/{}"), pets("validation/{}"), [*pets("evaluation/{}")]),
        (pets("pets/{}"), {}, [*pets("pets/pets/{}")]),
        ({f"train/{n}/1.png": n for n in "AaBb"}, {f"val/{n}/1.png": n for n in "Aa"}, []),
    ],
    ids=range(23),
)
def test_each_image_is_trained_on_held_out_or_reported(
    training, validation, left_out, write, tmp_path
):
    table, *parts = read_layout(tmp_path, [*training, *validation, *left_out], write)
    assert parts == [training, validation]
    assert table.classes == tuple(sorted(set(training.values())))
    reported = " ".join(table.contents["left_out"])
    assert all(f"'{name}'" in reported for name in left_out)
    assert bool(reported) == bool(left_out)


def test_the_inner_folders_can_be_the_classes(tmp_path):
    images = pets("monday/{}", "tuesday/{}")
    table, *_ = read_layout(tmp_path, [*images])
    assert table.classes == ("monday", "tuesday")
    assert '`class_folders="inner"`' in table.notes[0]
    assert read_layout(tmp_path, [*images], class_folders="inner")[1] == images


def test_a_train_folder_among_others_like_it_is_not_guessed_at(tmp_path):
    names = ["train/2023/1.png", "train/2024/1.png", "car/2023/1.png"]
    assert '`class_folders="outer"`' in refusal(read_layout, tmp_path, names).detail
    assert read_layout(tmp_path, names, class_folders="outer")[0].classes == ("car", "train")


def test_a_flat_test_folder_can_be_a_class(tmp_path):
    names = [*pets("{}"), "test/1.png"]
    assert '`class_folders="outer"`' in read_layout(tmp_path, names)[0].notes[0]
    assert read_layout(tmp_path, names, class_folders="outer")[1]["test/1.png"] == "test"


def test_endless_folders_are_refused(tmp_path):
    assert "100 deep" in refusal(read_layout, tmp_path, [*pets("a/" * 3000 + "{}")]).detail


def test_images_without_classes_are_read_only_on_request(tmp_path):
    loose = write_zip(tmp_path / "loose", {"train/1.png": picture(1), "test/1.png": picture(2)})
    assert '`label_type="none"`' in refusal(read_back, loose).detail
    assert list(read_back(loose, label_type="none")[1]) == ["x"]


def test_numbered_folders_are_labelled_as_keras_does_and_say_so(tmp_path):
    folder = write_folder(tmp_path / "digits", {f"{n}/1.png": picture(n) for n in range(12)})
    table, arrays = read_back(folder, (4, 4, 1))
    ((x, y),) = keras.utils.image_dataset_from_directory(
        folder, color_mode="grayscale", image_size=(4, 4), shuffle=False
    )
    np.testing.assert_array_equal(arrays["x"], x)
    np.testing.assert_array_equal(arrays["y"], y)
    assert "'10' has the label 2" in table.notes[0]


def stroke(mode, background, colour):
    image = Image.new(mode, (2, 1), background)
    image.putpixel((0, 0), colour)
    return image


@pytest.mark.parametrize(
    ("content", "greys"),
    [
        (encoded(stroke("RGBA", (0, 0, 0, 0), (0, 0, 0, 255))), [0, 255]),
        (encoded(stroke("LA", (0, 0), (0, 255))), [0, 255]),
        (encoded(stroke("P", (0, 0, 1), (0, 0, 0)), transparency=0), [0, 255]),
        (encoded(stroke("RGBA", (0, 0, 0, 0), (255, 255, 255, 255))), [255, 0]),
        (encoded(stroke("F", 0.0, 1.0), "TIFF"), [255, 0]),
        (encoded(stroke("RGBA", (0, 0, 0, 0), (90, 90, 90, 0))), [90, 0]),
    ],
    ids=["black", "grey-alpha", "palette", "white", "float", "no-alpha"],
)
def test_a_stroke_stays_visible(content, greys, tmp_path):
    images = write_zip(tmp_path / "strokes", {"a/1.png": content, "b/1.png": content})
    assert read_back(images, (1, 2, 1))[1]["x"][0].ravel().tolist() == greys


def test_a_folders_links_are_followed_but_not_in_circles(tmp_path):
    folder = write_folder(tmp_path / "pets", {"cats/1.png": picture(1), "notes.txt": b""})
    (folder / "dogs").symlink_to(write_folder(tmp_path / "elsewhere", {"1.png": picture(2)}))
    (folder / "cats" / "up").symlink_to(folder)
    assert read_back(folder)[0].report()[:2] == [
        "Read 2 images, in 2 classes ('cats', 'dogs').",
        "Left out: 1 file of no known image format ('notes.txt').",
    ]


def test_folders_beside_a_training_folder_are_never_trained_on_in_silence(tmp_path):
    table, training, _ = read_layout(
        tmp_path, [*pets("train/{}", "more/{}")], class_folders="inner"
    )
    assert training == pets("train/{}")
    assert "2 images beside the training folder" in table.contents["left_out"][0]


def test_folders_in_other_capitals_can_be_classes_of_their_own(tmp_path):
    names = ["Polish/1.png", "polish/1.png", "wax/1.png"]
    assert '`label_type="classes"`' in read_layout(tmp_path, names)[0].notes[0]
    table, *_ = read_layout(tmp_path, names, label_type="classes")
    assert table.classes == ("Polish", "polish", "wax")


def test_deep_images_that_would_turn_black_are_named(tmp_path):
    dark, bright = (encoded(Image.new("I;16", (2, 2), value)) for value in (200, 51200))
    mixed = write_zip(tmp_path / "mixed", {"a/1.png": dark, "b/1.png": bright})
    table, arrays = read_back(mixed)
    assert arrays["x"].ravel().tolist() == [0, 200]
    assert "'a/1.png'" in table.notes[-1]
    all_dark = write_zip(tmp_path / "dark", {"a/1.png": dark, "b/1.png": dark})
    assert "black in 8 bits" in refusal(read_back, all_dark).detail
