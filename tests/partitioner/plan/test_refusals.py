"""An impossible plan names its true cause, and its remedy works."""

import re
from dataclasses import replace

import pytest

import partitioner
from partitioner import Plan
from tests.partitioner.operations.test_autosplit import model_of
from tests.partitioner.plan.test_decoding import enlarged, load  # noqa: F401  (a fixture)
from tests.support.models import refusal

MB = 10**6
WEIGHTS = [(name, name, size * MB) for name, size in zip("abcd", (6, 2, 8, 4), strict=True)]


def why(model, count, targets, **options):
    error = refusal(partitioner.auto_split, model, count, targets, **options)
    assert error.code == "nothing_fits"
    return error.detail


def stateful(*names):
    """LiteRT cannot run these."""
    model = model_of()
    nodes = (replace(n, attrs={"stateful": n.id in names}) for n in model.graph.nodes)
    return replace(model, graph=replace(model.graph, nodes=tuple(nodes)))


@pytest.mark.parametrize(
    ("count", "index", "limit", "needed"),
    [(2, 0, "1kB", "6.1"), (2, 0, "3MB", "6.1"), (2, 1, "3MB", "4.1"), (3, 1, "1MB", "2.1")],
)
def test_one_target_that_holds_no_layer_is_named(count, index, limit, needed):
    model, targets = model_of(weights=WEIGHTS), ["memory=1GB"] * count
    targets[index] = f"memory={limit}"
    said = why(model, count, targets)
    assert f"stage {index + 1} is on 'tf,memory={limit}'" in said
    assert said.endswith(f"Raise its memory to {needed} MB, or leave that stage out.")
    targets[index] = f"memory={needed}MB"
    assert len(Plan.balanced(model, count, targets).stages) == count


def test_the_largest_layer_that_fits_nowhere_is_named():
    said = why(model_of(weights=WEIGHTS), 4, "memory=5MB")
    assert "'c' alone needs 8 MB" in said
    assert "More stages cannot help. It would fit with 8.1 MB for each stage." in said


def test_too_few_stages_are_told_how_many_would_do():
    model = model_of(weights=WEIGHTS)
    assert why(model, 1, "memory=9MB").endswith("It would fit in 3 stages, or with 21 MB.")
    assert why(model, 2, "memory=9MB").endswith("in 3 stages, or with 13 MB for each stage.")
    assert "with 2 more stages like 'tf,memory=9MB'" in why(model, 2, ["memory=9MB", "memory=7MB"])
    assert Plan.balanced(model, 3, "memory=9MB")
    assert Plan.balanced(model, 2, "memory=13MB")


def test_too_few_machines_and_too_low_a_ceiling_are_told_apart(publish):
    model, names = model_of(weights=WEIGHTS), publish(a={}, b={}, c={})
    assert "with 1 more machine like" in why(model, None, "memory=9MB", machines=names[:2])
    assert "with more `stages`" in why(model, 2, "memory=9MB", machines=names)


def test_a_search_that_missed_the_only_cut_does_not_blame_the_limits(monkeypatch):
    monkeypatch.setattr("partitioner.plan.search.solve._MOST_PREFIXES", 1)
    model = model_of(weights=WEIGHTS)
    assert "Give it more `seconds`" in why(model, 2, "memory=13MB", seconds=0)
    assert Plan.balanced(model, 2, "memory=13MB", seconds=60)


def test_a_runtime_is_blamed_before_any_memory_limit():
    limited = "tf,memory=1GB"
    assert "none of the targets can run 'b'" in why(stateful("b"), 2, "litert")
    said = why(stateful("a"), 2, ["litert", limited])
    assert "stage 1 is on 'litert', which can run nothing that could go there" in said
    assert "It cannot run 'a': its state would be lost" in said
    said = why(stateful("b", "d"), 3, [limited, "litert", "litert"])
    assert "stage 3 is on 'litert'" in said


def test_too_many_stages_for_the_ties_are_not_blamed_on_memory():
    model = model_of(weights=[("a", "w", 4000), ("c", "w", 4000)])
    said = why(model, 4, "memory=1GB", keep_tied=True)
    assert said.endswith("cannot be cut into 4 stages, given the tied nodes. Ask for 2 stages.")


def test_a_language_model_names_the_small_target_and_the_large_layer(load):  # noqa: F811
    model = enlarged(load())
    said = why(model, 2, ["memory=5MB", "memory=4GB"])
    assert "stage 1 is on 'onnxruntime,memory=5MB', whose 5 MB can hold no layer" in said
    size = re.search(r"Raise its memory to ([\d.]+ MB)", said)[1]
    assert Plan.balanced(model, 2, [f"memory={size}", "memory=4GB"])
    said = why(model, 2, "memory=5MB")
    assert "alone needs" in said
    assert "more machine" not in said
