"""Trains zoo:fashion-cnn, and writes it and its sample pictures into the package.

    .venv/bin/python docs/examples/train_fashion_cnn.py

It is seeded, but another processor may round differently. If the accuracy that it prints has
changed, write that into partitioner/formats/zoo/trained.py.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image

from partitioner.data.builtin import BUILTINS, SAMPLE, SAMPLE_FILE
from partitioner.formats.sidecars import add_to_keras_file
from partitioner.formats.undating import remove_dates
from partitioner.formats.zoo.trained import FOLDER
from partitioner.graph.processing import SCALINGS, with_picture

EPOCHS, BATCH_SIZE = 24, 64
CLASSES = BUILTINS[SAMPLE].names
SHOWN = ("Sneaker", "Trouser", "Bag")


def build() -> Any:
    x = image = keras.Input((28, 28, 1), name="image")
    for number, filters in enumerate((16, 32, 64), 1):
        name = f"block{number}"
        x = layers.Conv2D(filters, 3, padding="same", name=f"{name}_conv")(x)
        x = layers.ReLU(name=f"{name}_relu")(x)
        x = layers.MaxPooling2D(2, name=f"{name}_pool")(x)
    x = layers.Flatten(name="head_flatten")(x)
    x = layers.Dropout(0.4, name="head_dropout")(x)
    x = layers.Dense(48, activation="relu", name="head_dense")(x)
    x = layers.Dense(len(CLASSES), activation="softmax", name="head_classes")(x)
    return keras.Model(image, x, name="fashion_cnn")


def main() -> None:
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    data = dict(np.load(SAMPLE_FILE))
    train, test = (data[key][..., None] / np.float32(255) for key in ("x_train", "x_test"))
    model = build()
    rate = keras.optimizers.schedules.CosineDecay(4e-3, EPOCHS * len(train) // BATCH_SIZE)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(train, data["y_train"], BATCH_SIZE, EPOCHS, verbose=2)

    # A copy has no optimiser, whose state would triple the file.
    shipped, path = build(), FOLDER / "fashion-cnn.keras"
    shipped.set_weights(model.get_weights())
    shipped.save(path)
    processing = with_picture({"classes": list(CLASSES)}, 0, SCALINGS["unit"])
    add_to_keras_file(path, processing, None)
    remove_dates(path)
    for name in SHOWN:
        first = data["x_test"][data["y_test"] == CLASSES.index(name)][0]
        Image.fromarray(first).save(FOLDER / f"{name.lower()}.png")
    right = shipped.predict(test, verbose=0).argmax(axis=1) == data["y_test"]
    print(f"{right.mean():.1%} of {len(test):,} test pictures are right.")


if __name__ == "__main__":
    main()
