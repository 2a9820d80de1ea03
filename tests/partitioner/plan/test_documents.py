"""A file that is not this model's plan is refused for its true cause."""

import json

import pytest

from partitioner import Plan, limits
from tests.support.commands import invoke
from tests.support.graphs import SKIP, graph_of
from tests.support.models import refusal
from tests.support.onnx_models import onnx_file


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"null", "it holds only null"),
        (b'"stages"', "it holds only text"),
        (b" \n", "it is empty"),
        (b"[1, 2]", "it has no list of stages with nodes"),
        (
            b'{"name": "app", "version": "2.0.0"}',
            "it has no list of stages, only 'name', 'version'",
        ),
        (b'{"version": 3, "stages": ["build", "test"]}', "it has no list of stages with nodes"),
        (b'{"stages":\n  [,]}', "it is not JSON, from line 2, column 4"),
        (b"\x08\x0a\x12\xff\xfe", "it is not JSON"),
    ],
)
def test_another_file_is_called_not_a_plan(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    error = refusal(Plan.load, tmp_path / "file")
    assert error.code == "invalid_plan"
    assert error.detail.startswith(f"This is not a plan: {cause}. Give a file that was exported")


def test_a_large_file_is_not_read(tmp_path):
    with (tmp_path / "model").open("wb") as file:
        file.truncate(2 * limits.MAX_CONFIG_BYTES)
    assert "at 512 MiB, it is far too large" in refusal(Plan.load, tmp_path / "model").detail


@pytest.mark.parametrize(("version", "upgrades"), [(2, True), (0, False), ("1.0", False)])
def test_only_a_later_version_asks_for_an_upgrade(version, upgrades):
    error = refusal(Plan.from_dict, {"version": version, "stages": [{"nodes": ["a"]}]})
    assert ("Upgrade" in error.detail) == upgrades


@pytest.mark.parametrize(
    ("stages", "said"),
    [
        (["pq", "r"], "does not have any of its 3 nodes, such as 'p'"),
        (["ap", "qr"], "made for another model: "),
        (["abp", "cdq"], "made for another model or version: "),
        (["ab", "cdq"], "The model has no node 'q'"),
        (["a", "b"], "check that the plan was made for this model"),
    ],
)
def test_another_models_plan_is_told_from_a_misspelt_node(stages, said):
    plan = Plan.from_dict([{"nodes": list(nodes)} for nodes in stages])
    assert said in refusal(plan.checked, graph_of(SKIP)).detail


def test_the_command_line_names_another_models_plan(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps([{"nodes": ["conv", "pool"], "target": "tf"}]))
    files = "--plan", tmp_path / "plan.json", "--out", tmp_path / "bundle"
    done = invoke("split", onnx_file(tmp_path), *files)
    assert done.exit_code != 0
    assert "made for another model: 'model.onnx' does not have any" in done.stderr
