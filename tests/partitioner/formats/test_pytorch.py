"""A user's own module, from Python. The oracle is the module."""

import numpy as np
import pytest
import torch
from torch import nn

import partitioner
from tests.partitioner.formats.test_checkpoints import close, in_two
from tests.support.models import refusal


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 4), nn.Linear(4, 2)
        self.positions = nn.Parameter(torch.randn(6, 4))

    def forward(self, ids, mask, scale=1.0):
        states = self.words(ids) + self.positions[: ids.shape[1]]
        tags = self.head(states) * mask[..., None] * scale
        return {"tags": tags, "extra": [tags.sum(1), None]}


def shapes(model):
    return {port.name: model.graph.tensors[port.tensor].shape for port in model.graph.inputs}


def test_a_module_in_training_is_exported_as_it_answers_and_left_as_it_was(tmp_path):
    block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout())
    module = nn.Sequential(block, nn.Flatten(), nn.Linear(144, 2).eval())
    modes, x = [part.training for part in module.modules()], torch.randn(1, 3, 8, 8)
    model = partitioner.load(module, example_inputs=(x,))
    assert [part.training for part in module.modules()] == modes
    assert block[1].num_batches_tracked == 0
    assert shapes(model) == {"input": (None, 3, 8, 8)}
    assert {"0.2", "2"} <= {node.id for node in model.graph.nodes}
    np.testing.assert_array_equal(model.samples.feeds["input"], x)
    assert not any("fixed" in note for note in model.graph.notes)
    other = torch.randn(5, 3, 8, 8)
    found = partitioner.run(in_two(model, tmp_path / "out"), {"input": other.numpy()})
    close(found["output"], module.eval()(other).detach())


def test_batch_and_sequence_stay_open_and_other_arguments_stay_as_given(tmp_path):
    module = Tagger()
    examples = {"mask": np.ones((2, 6), "float32"), "ids": torch.randint(9, (2, 6)), "scale": 3.0}
    model = partitioner.load(module, example_inputs=examples)
    assert model.graph.dimensions == dict.fromkeys(("mask", "ids"), ("batch", "sequence"))
    other = {"ids": torch.randint(9, (4, 2)), "mask": torch.rand(4, 2)}
    arrays = {name: tensor.numpy() for name, tensor in other.items()}
    found, expected = (
        partitioner.run(in_two(model, tmp_path / "out"), arrays),
        module(**other, scale=3),
    )
    assert list(found) == ["tags", "extra_0"]
    close(found["tags"], expected["tags"].detach())


def test_the_batch_is_the_axis_whose_samples_do_not_mix():
    time_first = Function(lambda x: x.cumsum(0).relu())
    model = partitioner.load(time_first, example_inputs=torch.randn(5, 2, 4))
    assert model.graph.dimensions == {"x": ("sequence", "batch", None)}


@pytest.mark.parametrize(
    ("function", "shape", "fixed"),
    [
        (lambda x: x.view(2, 20).relu(), (2, 5, 4), ["batch size", "length"]),
        # It runs at any length, but its export would hold just five steps.
        (lambda x: sum(x[:, step] for step in range(x.shape[1])), (None, 5, 4), ["length"]),
        # The export would forget the branch, and go wrong past 32 steps.
        (lambda x: (x[:, -32:] if x.shape[1] > 32 else x).sum(1), (None, 5, 4), ["length"]),
        (nn.Conv1d(5, 2, 1), (None, 5, None), []),
    ],
)
def test_a_size_that_cannot_stay_open_is_fixed_with_a_note(function, shape, fixed):
    model = partitioner.load(Function(function), example_inputs=torch.randn(2, 5, 4))
    assert shapes(model) == {"x": shape}
    notes = " ".join(model.graph.notes)
    assert [size for size in ("batch size", "length") if f"The {size} " in notes] == fixed


@pytest.mark.parametrize(
    ("function", "examples", "code", "words"),
    [
        (torch.relu, None, "invalid_parameter", "needs `example_inputs`"),
        (torch.relu, {"y": torch.ones(2)}, "invalid_inputs", "unexpected keyword argument 'y'"),
        (lambda x: "text", torch.ones(2), "invalid_inputs", "return tensors"),
        (lambda x: x if x > 0 else -x, torch.ones(()), "conversion_failed", "cannot export"),
        (lambda x: x + np.random.rand(), torch.ones(()), "conversion_failed", "random numbers"),
    ],
)
def test_what_cannot_be_exported_says_why(function, examples, code, words):
    module = Function(function)
    error = refusal(lambda: partitioner.load(module, example_inputs=examples))
    assert (error.code, module.training) == (code, True)
    assert words in error.detail
