"""One declaration of an option gives its flag, its keyword, and its name in messages."""

import inspect
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest

import partitioner
from partitioner.cli.options import options_of, take, with_flags, words
from partitioner.operations import JOBS, autosplit, federate, load, train
from partitioner.spec import Role, Writes

ROOT = Path(__file__).parents[3]


def parsed(spec, line):
    options = options_of(spec)
    for option in options:
        option.required = False
    return take(spec, click.Command("trial", params=options).make_context("trial", line).params)


@pytest.mark.parametrize(
    ("spec", "values", "line"),
    [
        (train.Spec, {"shuffle": False, "epochs": 3}, "--no-shuffle --epochs 3"),
        (train.Spec, {"recompute": True}, "--recompute"),
        (train.Spec, {"recompute": (1, 3)}, "--recompute-stage 1 --recompute-stage 3"),
        (train.Spec, {"freeze": ("-a", "b")}, "--freeze=-a --freeze b"),
        (autosplit.Spec, {"training": True, "seconds": 0.5}, "--for training --seconds 0.5"),
        (autosplit.Spec, {"pin": [["a"], ["b", "c"]]}, '--pin a --pin ["b", "c"]'),
        (load.Spec, {"input_shapes": {"x": [1, 2]}}, "--input-shape x=1,2"),
        (load.Spec, {"input_shapes": {"x": []}}, "--input-shape x=scalar"),
    ],
)
def test_values_become_flags_that_give_the_same_values(spec, values, line):
    written = list(words(spec, values))
    assert " ".join(written) == line
    assert parsed(spec, written) == values


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Raise `batch_size`.", "Raise --batch-size."),
        ('Give `ignore_columns=["id"]`.', "Give --ignore-column id."),
        ("Give `header=false`.", "Give --no-header."),
        ("The model's '`seed`' has no `seed`.", "The model's '`seed`' has no --seed."),
        ("No node `conv` or `epochs={`.", "No node `conv` or `epochs={`."),
    ],
)
def test_a_message_names_options_as_flags(message, expected):
    assert with_flags(message, [train.Spec]) == expected


@pytest.mark.parametrize(
    ("options", "detail"),
    [
        ({"epochs": 0}, "`epochs` must be 1 or more, not 0."),
        ({"epochs": 1.5}, "`epochs` must be a whole number, not 1.5."),
        ({"validation_split": 1}, "`validation_split` must be below 1, not 1."),
        ({"learning_rate": float("nan")}, "`learning_rate` must be a finite number, not nan."),
        ({"shuffle": "x"}, "`shuffle` must be true or false, not 'x'."),
        ({"decimal": "dot"}, "`decimal` must be 'point' or 'comma', not 'dot'."),
    ],
)
def test_a_bad_value_is_refused_before_any_file_is_read(options, detail):
    with pytest.raises(partitioner.StagecutError) as refusal:
        partitioner.train("absent.keras", None, "absent.csv", "out.keras", **options)
    assert (refusal.value.code, refusal.value.detail) == ("invalid_parameter", detail)


@pytest.mark.parametrize(
    ("name", "given", "taken"),
    [
        ("shuffle", None, False),
        ("resume", None, False),
        ("header", None, None),
        ("recompute", {1}, [1]),
        ("recompute", np.array([1, 2]), [1, 2]),
        ("epochs", np.int64(3), 3),
    ],
)
def test_python_may_give_whatever_stands_for_the_value(name, given, taken):
    spec = train.Spec(model="m", plan=None, data="d", out="o.keras", **{name: given})
    assert getattr(spec, name) == taken


def test_for_federated_training_none_leaves_the_default_or_the_presets_value():
    spec = federate.Spec(preset="cifar100", out="o.keras", shuffle=None, flip=None)
    assert (spec.shuffle, spec.flip) == (True, True)


def test_targets_may_come_from_a_generator():
    spec = autosplit.Spec(model="m", stages=2, targets=(name for name in ("tf", "xla")))
    assert spec.targets == ["tf", "xla"]


def test_a_misspelt_keyword_gets_the_right_one():
    with pytest.raises(TypeError, match=r"train\(\) takes no argument 'epoch'.*'epochs'"):
        partitioner.train("absent.keras", None, "absent.csv", "out.keras", epoch=2)


def test_the_signature_lists_the_options():
    parameters = inspect.signature(partitioner.train).parameters
    assert list(parameters)[:4] == ["model", "plan", "data", "out"]
    assert parameters["epochs"].default == 1


@pytest.mark.parametrize("kind", JOBS)
def test_each_option_has_a_label(kind):
    spec = JOBS[kind].Spec
    unseen = {*spec.marked(Role.PYTHON_ONLY), *spec.marks(Writes)}
    assert {name for name, field in spec.model_fields.items() if not field.title} <= unseen


@pytest.mark.slow
def test_a_type_checker_knows_the_options_and_the_result(tmp_path):
    program = """
import partitioner
result = partitioner.train("m.keras", None, "d.csv", "out.keras", epochs=2, label_column="y")
reveal_type(result["steps"])
partitioner.train("m.keras", None, "d.csv", "out.keras", epoch=2)
partitioner.train("m.keras", None, "d.csv", "out.keras", epochs="2")
"""
    (tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    said = [line.partition("program.py:")[2] for line in lines if "program.py:" in line]
    assert [line[0] for line in said] == ["4", "5", "6"], lines
    assert "int" in said[0]
    assert 'did you mean "epochs"' in said[1]
    assert 'incompatible type "str"' in said[2]
