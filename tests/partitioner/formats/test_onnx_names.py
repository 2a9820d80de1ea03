"""Nodes of files that torch exported, with the names and metadata that it writes."""

import onnx
import pytest

import partitioner
from partitioner import Plan, Stage
from tests.support.models import assert_close, noise, open_here, split_and_run
from tests.support.onnx_models import onnx_model, runtime_outputs

BLOCK = """
g (float[N, 2, 4, 4] x) => (float[N, 3] y) {
    [node_Conv_69] a = Conv(x, kernel)
    [node_relu] b = Relu(a)
    [node_add_25] c = Add(b, x)
    [node_relu_1] d = Relu(c)
    [node_Flatten_81] e = Flatten(d)
    [node_MatMul_94] f = MatMul(e, val_3)
    [node_linear] y = Add(f, bias)
}"""
SCOPES = (
    ["", "layer2", "layer2.1", "layer2.1.bn1", "_native_batch_norm_legit_no_training"],
    ["", "layer2", "layer2.1", "layer2.1.relu", "relu"],
    ["", "layer2", "layer2.1", "add_25"],
    ["", "layer2", "layer2.1", "layer2.1.relu", "relu_1"],
    ["_empty_nn_module_stack_from_metadata_hook", "view"],
    ["", "fc", "linear"],
    ["", "fc", "linear"],
)
IN_FILE = [node.name for node in onnx_model(BLOCK).graph.node]


def exported(folder, has_metadata=True, producer="pytorch"):
    model = onnx_model(BLOCK, kernel=noise(2, 2, 1, 1), val_3=noise(32, 3), bias=noise(3))
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "layer2.1.conv1.weight"
    model.producer_name = producer
    for node, scopes in zip(model.graph.node, SCOPES, strict=True):
        if has_metadata:
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
            namespace = "/".join(f"{scope}: some.Class" for scope in scopes)
            node.metadata_props.add(key="namespace", value=namespace)
    onnx.save_model(model, folder / "model.onnx")
    return folder / "model.onnx"


def names(path, **options):
    return [node.id for node in open_here(path, **options).graph.operations]


def test_nodes_are_named_after_their_modules(tmp_path):
    block = [f"layer2.1.{name}" for name in ("conv1", "relu", "add", "relu#2")]
    assert names(exported(tmp_path)) == [*block, "flatten", "fc.matmul", "fc"]


def test_without_metadata_the_weights_tell_the_modules(tmp_path):
    assert names(exported(tmp_path, False))[:3] == [
        f"layer2.1.{n}" for n in ("conv1", "relu", "add")
    ]


def test_other_exporters_and_stored_graphs_keep_their_names(tmp_path):
    assert names(exported(tmp_path, producer="other")) == IN_FILE
    assert names(exported(tmp_path), keeps_node_names=True) == IN_FILE


def test_nodes_that_keep_their_names_get_their_blocks_from_the_namespace(tmp_path):
    model = open_here(exported(tmp_path, producer="onnx.quantize"))
    assert model.graph.outline.name_of_cut(IN_FILE[:4]) == "layer2"
    assert Plan.from_cuts(model, ["layer2.1"]).stages[0].nodes == ("x", *IN_FILE[:4])


@pytest.mark.parametrize("cut", ["layer2.1.relu#2", "layer2.1", "layer2", "node_relu_1"])
def test_a_cut_names_a_node_a_module_or_the_node_as_the_file_does(cut, tmp_path):
    plan = Plan.from_cuts(open_here(exported(tmp_path)), [cut])
    assert plan.stages[1].nodes == ("flatten", "fc.matmul", "fc")


def test_a_plan_with_the_files_own_names_still_splits(tmp_path):
    path, sample = exported(tmp_path), noise(2, 2, 4, 4)
    plan = Plan((Stage(tuple(IN_FILE[:3])), Stage(tuple(IN_FILE[3:]))))
    manifest, outputs = split_and_run(partitioner.load(path), plan, sample, tmp_path)
    assert_close(outputs, runtime_outputs(path, x=sample))
    assert manifest["stages"][0]["nodes"][-1] == "layer2.1.add"
