import json

import pytest

from partitioner import Plan, Stage
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import Link, links, wire
from tests.support.graphs import SKIP, graph_of
from tests.support.models import refusal

GRAPH = graph_of(SKIP)


def groups(plan):
    return ["".join(stage.nodes) for stage in plan.stages]


def test_a_cut_takes_the_ancestors_that_are_not_yet_placed():
    branches = graph_of({"x": "", "a": "x", "b": "a", "c": "a", "d": "bc"})
    assert groups(Plan.from_cuts(branches, ["c"])) == ["xac", "bd"]


def test_skips_and_inputs_go_straight_to_their_readers():
    stages = wire(GRAPH, Plan.from_cuts(GRAPH, ["a", "c"]))
    assert set(links(stages, ["d"])) == {
        Link(None, 0, ("x",)),
        Link(0, 1, ("a",)),
        Link(0, 2, ("a",)),
        Link(1, 2, ("c",)),
        Link(None, 2, ("y",)),
        Link(2, None, ("d",)),
    }


def test_a_split_shows_every_tensor_that_crosses_it():
    splits = summarise_plan(GRAPH, Plan.from_cuts(GRAPH, ["a", "c"]))["splits"]
    assert [[t["id"] for t in split["tensors"]] for split in splits] == [["a"], ["a", "c"]]
    assert [split["bytes"] for split in splits] == [16, 32]


@pytest.mark.parametrize(
    ("cuts", "code", "advice"),
    [
        (["nope"], "unknown_node", "no node or block 'nope'"),
        (["x"], "invalid_plan", "model input"),
        (["d"], "invalid_plan", "no node would be left"),
        (["c", "a"], "invalid_plan", "in order"),
    ],
)
def test_impossible_cuts_say_why(cuts, code, advice):
    error = refusal(Plan.from_cuts, GRAPH, cuts)
    assert error.code == code
    assert advice in error.detail


@pytest.mark.parametrize(
    ("stages", "advice"),
    [
        (["ac", "bd"], "'c' in stage 1 reads 'b' from the later stage 2"),
        (["ab", "d"], "No stage holds 'c'"),
        (["abc", "cd"], "'c' is in stages 1 and 2"),
        (["x", "abcd"], "Stage 1 computes nothing"),
        ([], "from 1 to 64 stages"),
    ],
)
def test_invalid_assignments_name_the_node(stages, advice):
    plan = Plan(tuple(Stage(tuple(nodes)) for nodes in stages))
    assert advice in refusal(plan.checked, GRAPH).detail


def test_targets_are_given_once_or_for_each_stage():
    def targets(given):
        return [stage.target for stage in Plan.from_cuts(GRAPH, ["a"], given).stages]

    assert targets(None) == ["tf", "tf"]
    assert targets("litert") == ["litert", "litert"]
    assert targets(["xla", "tf"]) == ["xla", "tf"]
    assert "3 targets" in refusal(targets, ["tf"] * 3).detail
    assert "'litert'" in refusal(targets, "lite").detail


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_file_survives_an_editor(tmp_path, encoding):
    plan, path = Plan.from_cuts(GRAPH, ["b"], ["xla", "litert"]), tmp_path / "plan.json"
    plan.save(path)
    path.write_text(path.read_text().replace("\n", "\r\n"), encoding)
    assert Plan.load(path) == plan


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("{", "not JSON"),
        ("{}", "no list of stages"),
        ('{"stages": [{"nodes": "a"}]}', "stage 1 has no list"),
        (json.dumps({"version": 99, "stages": []}), "Upgrade"),
    ],
)
def test_a_bad_plan_file_says_what_is_wrong(tmp_path, content, advice):
    (tmp_path / "plan.json").write_text(content)
    assert advice in refusal(Plan.load, tmp_path / "plan.json").detail


def test_markers_leave_connected_pieces_in_dependency_order():
    marked = graph_of(SKIP, markers=["ab", "cd", "ad"])
    assert groups(Plan.from_markers(marked)) == ["xa", "bc", "yd"]


def test_a_marker_with_a_way_round_names_that_path():
    error = refusal(Plan.from_markers, graph_of(SKIP, markers=["bc"]))
    assert "b - a - d - c" in error.detail


def test_balancing_follows_the_work_and_not_the_node_count():
    chain = {"x": "", "a": "x", "b": "a", "c": "b", "d": "c"}
    graph = graph_of(chain, flops={"a": 3e9, "b": 1e9, "c": 1e9, "d": 1e9})
    assert groups(Plan.balanced(graph, 2)) == ["xa", "bcd"]
    assert "too few for 5 stages" in refusal(Plan.balanced, graph, 5).detail


def test_a_limit_in_a_plan_file_may_have_an_exponent(tmp_path):
    stage = '{"nodes": ["a"], "target": "tf", "custom": {"name": "small", "memory_limit": 1e9}}'
    (tmp_path / "plan.json").write_text(f"[{stage}]")
    assert Plan.load(tmp_path / "plan.json").stages[0].custom.memory_limit == 10**9
