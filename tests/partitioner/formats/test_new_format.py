"""A new format is one module and one line."""

import json

import numpy as np

from tests.support.extended import extended_library

MODULE = '''
"""A chain of activations, one name to a line."""

import tempfile
from dataclasses import replace
from pathlib import Path

from partitioner.formats.base import Format, register
from partitioner.graph.traits import ONNX_FILE


@register
class Chain(Format):
    name, label = "chain", "Chain"
    pieces = (ONNX_FILE,)
    default_target = "onnxruntime"
    signatures = (("chain", rb"CHAIN\\n"),)

    def open(self, source):
        import onnx

        from partitioner.formats.onnx.reader import OnnxModel

        _, *ops = source.path.read_text().split()
        body = " ".join(f"{op.lower()} = {op}({x.lower()})" for x, op in zip(["x", *ops], ops))
        header = '<ir_version: 8, opset_import: ["" : 17]>'
        text = f"{header} g (float[N, 4] x) => (float[N, 4] {ops[-1].lower()}) {{ {body} }}"
        path = Path(tempfile.mkdtemp()) / "model.onnx"
        onnx.save(onnx.parser.parse_model(text), path)
        model = OnnxModel(replace(source, path=path))
        model.graph = replace(model.graph, format=self.name)
        return model
'''


def test_it_is_recognised_split_and_run(tmp_path):
    stagecut = extended_library(tmp_path, "formats", "chain", MODULE)
    (tmp_path / "upload").write_text("CHAIN\nNeg\nRelu\nTanh\n")
    sample = np.array([[-2, -1, 0, 1]], "float32")
    np.savez(tmp_path / "in.npz", x=sample)

    graph = json.loads(stagecut("inspect", "upload", "--json").stdout)
    assert graph["format"] == "chain"
    assert [node["op"] for node in graph["nodes"]] == ["Input", "Neg", "Relu", "Tanh"]

    printed = stagecut("split", "upload", "--cut", "relu", "--out", "bundle", "--json").stdout
    manifest = json.loads(printed)
    assert manifest["model"]["format"] == "chain"
    assert manifest["verification"]["passed"]
    assert [stage["target"] for stage in manifest["stages"]] == ["onnxruntime"] * 2

    stagecut("run", "bundle", "--inputs", "in.npz", "--out", "out.npz")
    (found,) = np.load(tmp_path / "out.npz").values()
    np.testing.assert_allclose(found, np.tanh([[2, 1, 0, 0]]), rtol=1e-6)

    (tmp_path / "notes").write_text("just some words")
    assert "TFLite and Chain files" in stagecut("inspect", "notes", check=False).stderr
