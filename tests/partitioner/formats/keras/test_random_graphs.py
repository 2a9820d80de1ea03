"""Random graphs, cut by random valid plans that are not prefixes of any one order."""

import random

import keras
import pytest
from keras import layers

from partitioner import Plan, Stage
from tests.support.models import assert_close, noise, open_here, padded_tokens, randomise, run_here


def random_model(rng):
    tokens, series = keras.Input((6,), dtype="int32"), keras.Input((6, 4))
    shared = layers.Dense(4, activation="tanh")
    nested = keras.Sequential([layers.Dense(4), layers.LayerNormalization()])
    moves = [
        lambda a, b: layers.Dense(4, activation="tanh")(a),
        lambda a, b: shared(a),
        lambda a, b: nested(a),
        lambda a, b: layers.Conv1D(4, 3, padding="same")(a),
        lambda a, b: layers.BatchNormalization()(a),
        lambda a, b: layers.GRU(4, return_sequences=True, unroll=True)(a),
        lambda a, b: layers.Add()([a, b]),
        lambda a, b: layers.Maximum()([a, b]),
        lambda a, b: layers.Dense(4)(layers.Concatenate()([a, b])),
        lambda a, b: layers.Attention()([a, b]),
        lambda a, b: keras.ops.tanh(a * b - 1),
    ]
    tensors = [layers.Embedding(10, 4, mask_zero=True)(tokens), series]
    unread = dict(enumerate(tensors))
    for _ in range(rng.randint(6, 14)):
        first = rng.choice(list(unread))
        del unread[first]
        tensors.append(rng.choice(moves)(tensors[first], rng.choice(tensors)))
        unread[len(tensors) - 1] = tensors[-1]
    ends = [*unread.values(), rng.choice(tensors[2:])]
    return randomise(
        keras.Model([tokens, series], [layers.GlobalAveragePooling1D()(x) for x in ends])
    )


def random_plan(graph, rng):
    stage_of = {}
    for node in graph.operations:
        earliest = max((stage_of.get(parent, 0) for parent in graph.parents(node)), default=0)
        stage_of[node.id] = earliest + rng.choice([0, 0, 0, 1, 2])
    used = sorted(set(stage_of.values()))
    return Plan(tuple(Stage(tuple(n for n, s in stage_of.items() if s == stage)) for stage in used))


@pytest.mark.parametrize(
    "seed",
    [
        *range(6),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 16)),
        *(pytest.param(seed, marks=pytest.mark.wide) for seed in range(16, 40)),
    ],
)
def test_saved_stages_equal_the_original(seed, tmp_path):
    rng = random.Random(seed)
    original, inputs = random_model(rng), [padded_tokens(), noise(3, 6, 4)]
    original.save(tmp_path / "model.keras")
    opened = open_here(tmp_path / "model.keras")
    assert_close(
        run_here(opened, random_plan(opened.graph, rng), inputs, tmp_path), original(inputs)
    )
