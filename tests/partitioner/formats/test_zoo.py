import pytest

import partitioner
from partitioner import Plan
from partitioner.formats.zoo import MODELS
from partitioner.plan.wiring import wire
from tests.support.models import refusal

MARKED = {"fc": 2, "alexnet": 3, "skip-connection": 3, "multi-input": 3, "multi-output": 2}


@pytest.mark.parametrize(("name", "count"), MARKED.items())
def test_marked_models_open_in_their_stages(zoo, name, count):
    assert len(Plan.from_markers(zoo(name)).stages) == count


def test_the_skip_and_the_second_input_go_straight_to_stage_three(zoo):
    model = zoo("multi-input")
    stages = wire(model.graph, Plan.from_markers(model))
    assert [set(stage.inputs) for stage in stages] == [{"image"}, {"a"}, {"a", "b", "features"}]


def test_parameters_and_flops_equal_a_count_by_hand(zoo):
    nodes = zoo("lenet5").graph.by_id
    assert nodes["conv2"].params == 3 * 3 * 32 * 32 + 32
    assert nodes["conv2"].flops == 2 * 14 * 14 * 32 * (3 * 3 * 32)
    assert nodes["dense"].flops == 2 * 7 * 7 * 32 * 20
    assert nodes["pool1"].outputs[0].shape == (None, 14, 14, 32)


def test_an_unknown_name_suggests_the_nearest():
    assert "Did you mean 'lenet5'" in refusal(partitioner.load, "zoo:lenet").detail


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, entry in MODELS.items() if not entry.application])
def test_own_models_split_onto_every_runtime(zoo, name, tmp_path):
    plan = Plan.balanced(zoo(name), 4, ["litert", "onnxruntime", "xla", "tf"])
    verification = partitioner.split(zoo(name), plan, tmp_path)["verification"]
    assert verification["passed"]
    assert verification["notes"] == []
