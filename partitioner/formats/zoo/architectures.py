"""The zoo's own architectures. Each function is named after its entry."""

from typing import Any

import keras
from keras import layers

from partitioner.formats.keras.marker import SplitLayer

_IMAGE = (28, 28, 1)


def _chain(x: Any, *steps: Any) -> Any:
    for step in steps:
        x = step(x)
    return x


def _dense(units: int, name: str, activation: str | None = "relu") -> Any:
    return layers.Dense(units, activation=activation, name=name)


def _conv(filters: int, name: str, size: int = 3, **options: Any) -> Any:
    return layers.Conv2D(filters, size, name=name, **{"activation": "relu", **options})


def _classifier(classes: int = 10, name: str = "classes") -> Any:
    return _dense(classes, name, "softmax")


def _stack(name: str, shape: tuple[int, ...], *steps: Any) -> Any:
    image = keras.Input(shape, name="image")
    return keras.Model(image, _chain(image, *steps), name=name)


def fc() -> Any:
    return _stack(
        "fc",
        _IMAGE,
        layers.Flatten(name="flatten"),
        _dense(80, "dense1"),
        SplitLayer(name="split"),
        _dense(80, "dense2"),
        _classifier(),
    )


def sequential() -> Any:
    hidden = [layers.Flatten(name="flatten"), _dense(20, "dense1"), _dense(20, "dense2")]
    return keras.Sequential(
        [keras.Input(_IMAGE, name="image"), *hidden, _classifier()], name="sequential"
    )


def lenet5() -> Any:
    return _stack(
        "lenet5",
        _IMAGE,
        _conv(32, "conv1", padding="same"),
        layers.MaxPooling2D(2, name="pool1"),
        _conv(32, "conv2", padding="same"),
        layers.MaxPooling2D(2, name="pool2"),
        layers.Flatten(name="flatten"),
        _dense(20, "dense"),
        _classifier(),
    )


def alexnet() -> Any:
    return _stack(
        "alexnet",
        _IMAGE,
        _conv(32, "conv1"),
        layers.MaxPooling2D(3, strides=1, name="pool1"),
        SplitLayer(name="split1"),
        _conv(32, "conv2"),
        layers.MaxPooling2D(3, strides=1, name="pool2"),
        SplitLayer(name="split2"),
        _conv(64, "conv3"),
        layers.MaxPooling2D(3, strides=2, name="pool3"),
        layers.Flatten(name="flatten"),
        _dense(512, "dense"),
        _classifier(),
    )


def _with_skip(name: str, *extra_inputs: Any) -> Any:
    image = keras.Input(_IMAGE, name="image")
    a = _conv(32, "a", activation=None)(image)
    b = _conv(32, "b", size=1)(SplitLayer(name="split_a")(a))
    joined = [SplitLayer(name="split_b")(b), SplitLayer(name="split_skip")(a), *extra_inputs]
    head = layers.Concatenate(name="concatenate"), layers.Flatten(name="flatten"), _classifier()
    inputs = [image, *extra_inputs] if extra_inputs else image
    return keras.Model(inputs, _chain(joined, *head), name=name)


def skip_connection() -> Any:
    return _with_skip("skip_connection")


def multi_input() -> Any:
    return _with_skip("multi_input", keras.Input((26, 26, 32), name="features"))


def multi_output() -> Any:
    image = keras.Input(_IMAGE, name="image")
    a = _chain(image, layers.Flatten(name="flatten"), _dense(10, "a"))
    total = layers.Add(name="add")([SplitLayer(name="split1")(a), SplitLayer(name="split2")(a)])
    heads = [_classifier()(total), _classifier(2, "binary")(total)]
    return keras.Model(image, heads, name="multi_output")


def accelerator_cnn() -> Any:
    return _stack(
        "accelerator_cnn",
        (28, 28, 3),
        _conv(64, "conv1", padding="same"),
        layers.BatchNormalization(name="norm"),
        _conv(64, "conv2", padding="same"),
        layers.MaxPooling2D(2, name="pool"),
        layers.Flatten(name="flatten"),
        _dense(254, "dense"),
        _dense(10, "logits", None),
    )


def bigru() -> Any:
    sequence = keras.Input((28, 28), name="sequence")
    x = layers.Bidirectional(layers.GRU(100), name="bigru")(sequence)
    x = layers.Dropout(0.2, name="dropout")(x)
    for number in (1, 2):
        x = _chain(
            x,
            _dense(100, f"dense{number}", None),
            layers.BatchNormalization(name=f"norm{number}"),
            layers.ReLU(name=f"relu{number}"),
            layers.Dropout(0.2, name=f"dropout{number}"),
        )
    return keras.Model(sequence, _classifier()(x), name="bigru")


def lstm_attention() -> Any:
    vocabulary, width = 200, 32
    source = keras.Input((12,), dtype="int32", name="source")
    target = keras.Input((10,), dtype="int32", name="target")
    encoder = layers.LSTM(width, return_sequences=True, return_state=True, name="encoder")
    memory, *state = encoder(
        layers.Embedding(vocabulary, width, mask_zero=True, name="source_embedding")(source)
    )
    # Recurrent layers neither pass masks on, nor see one beside an initial state.
    masks = [keras.ops.not_equal(target, 0), keras.ops.not_equal(source, 0)]
    decoded = layers.LSTM(width, return_sequences=True, name="decoder")(
        layers.Embedding(vocabulary, width, mask_zero=True, name="target_embedding")(target),
        initial_state=state,
        mask=masks[0],
    )
    context = layers.AdditiveAttention(name="attention")([decoded, memory], mask=masks)
    joined = layers.Concatenate(name="concatenate")([decoded, context])
    return keras.Model(
        [source, target], _classifier(vocabulary, "tokens")(joined), name="lstm_attention"
    )


def transformer() -> Any:
    length, width = 64, 128
    tokens = keras.Input((length,), dtype="int32", name="tokens")
    x = layers.Embedding(2000, width, name="embedding")(tokens)
    # A bias for each position is a learnt position embedding.
    x = layers.EinsumDense("btd,de->bte", (length, width), bias_axes="te", name="positions")(x)
    for number in range(1, 7):
        name = f"block{number}"
        y = layers.LayerNormalization(name=f"{name}_norm1")(x)
        y = layers.MultiHeadAttention(4, width // 4, name=f"{name}_attention")(y, y)
        x = layers.Add(name=f"{name}_add1")([x, y])
        y = _chain(
            x,
            layers.LayerNormalization(name=f"{name}_norm2"),
            _dense(4 * width, f"{name}_expand"),
            _dense(width, f"{name}_project", None),
        )
        x = layers.Add(name=f"{name}_add2")([x, y])
    pooled = layers.GlobalAveragePooling1D(name="pool")(layers.LayerNormalization(name="norm")(x))
    return keras.Model(tokens, _classifier()(pooled), name="transformer")


def resnet18_gn() -> Any:
    def normed(x: Any, filters: int, size: int, strides: int, name: str) -> Any:
        options = {"strides": strides, "padding": "same", "use_bias": False, "activation": None}
        conv = _conv(filters, f"{name}_conv", size, kernel_initializer="he_normal", **options)
        return layers.GroupNormalization(2, name=f"{name}_norm")(conv(x))

    image = keras.Input((24, 24, 3), name="image")
    x = layers.ReLU(name="stem_relu")(normed(image, 64, 3, 1, "stem"))
    for number, filters in enumerate((64, 64, 128, 128, 256, 256, 512, 512), 1):
        name, strides = f"block{number}", 1 if filters == x.shape[-1] else 2
        y = layers.ReLU(name=f"{name}_a_relu")(normed(x, filters, 3, strides, f"{name}_a"))
        y = normed(y, filters, 3, 1, f"{name}_b")
        shortcut = x if strides == 1 else normed(x, filters, 1, strides, f"{name}_shortcut")
        x = layers.ReLU(name=f"{name}_out")(layers.Add(name=f"{name}_add")([shortcut, y]))
    pooled = layers.GlobalAveragePooling2D(name="pool")(x)
    return keras.Model(image, _classifier(100)(pooled), name="resnet18_gn")
