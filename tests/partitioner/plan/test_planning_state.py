"""State of a fixed size: no search parts it, and it is no transfer."""

import pytest

import partitioner
from partitioner import Plan
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE, CostModel
from partitioner.plan.planner import Planner
from partitioner.plan.request import Request
from partitioner.plan.segments import largest_segments
from partitioner.plan.summary import summarise_plan
from partitioner.plan.target import CustomTarget
from tests.streams import STATE, write_filter


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return partitioner.load(write_filter(tmp_path_factory.mktemp("filter")), state=STATE)


def holders(model, stages):
    (group,) = model.graph.state_groups
    return [sorted(set(nodes) & set(group)) for nodes in stages if set(nodes) & set(group)]


def test_the_search_keeps_a_state_whole(model):
    target = CustomTarget.parse("onnxruntime")
    planner = Planner(Request(CostModel(model.graph), [target] * 4))
    stages = [nodes for nodes, _ in planner.placed(planner.best(1))]
    assert holders(model, stages) == [["cell", "fade", "recalled", "sum"]]
    with pytest.raises(partitioner.StagecutError, match="nodes that share a state"):
        Plan.balanced(model, 5)
    assert len(partitioner.auto_split(model, 2, pin=["sum"]).plan.stages) == 2


def test_offload_leaves_a_whole_state_behind(model):
    segments = largest_segments(model.graph, ["heard"], 1)
    assert len(holders(model, [nodes for nodes, _ in segments])) == 1
    proposal = partitioner.offload(model, "onnxruntime-int8", exclude=["cell"], min_segment=1)
    left = {each["reason"]: each["nodes"] for each in proposal.report["left_on_fallback"]}
    assert sorted(left["it shares a state with a node that stays"]) == ["fade", "recalled", "sum"]


def test_state_is_no_transfer_and_can_be_profiled(model, tmp_path, monkeypatch):
    (stage,) = summarise_plan(model.graph, Plan.whole(model))["stages"]
    assert stage["transfer_ms"] == pytest.approx(2 * 16 * COPY_SECONDS_PER_BYTE * 1e3)
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("partitioner.execution.profiling.segments._TIMING_SECONDS", 0)
    assert partitioner.profile(model, "onnxruntime")["targets"][0]["failure"] is None
