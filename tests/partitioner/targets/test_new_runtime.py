"""A new runtime is one module and one line."""

import json

import pytest

from tests.partitioner.formats.test_onnx import TIED, written
from tests.support.extended import extended_library

MODULE = '''
"""ONNX files with a licence beside them."""

from pathlib import Path

from partitioner.graph.traits import ONNX_FILE
from partitioner.plan.runtimes import Runtime, Speed, register
from partitioner.targets.exported import Exported


def export(piece, stem, runtime, calibration=()):
    licence = stem.with_suffix(".licence")
    licence.write_text(runtime.label)
    return Exported(piece.save(stem), "onnxruntime", companions=(licence,))


def why_missing():
    return "its licence has expired" if Path("expired").exists() else None


speed = Speed(1e9, 1e9, 0, 0)
register(Runtime("trial", "Trial", "trial", (ONNX_FILE,), export, speed, why_missing=why_missing))
'''
SPLIT = ("split", "model.onnx", "--cut", "b", "--target", "trial", "--out", "bundle", "--json")


@pytest.fixture
def stagecut(tmp_path):
    written(tmp_path, TIED)
    return extended_library(tmp_path, "targets", "trial", MODULE)


def test_stages_are_written_for_it_and_verified(stagecut, tmp_path):
    manifest = json.loads(stagecut(*SPLIT).stdout)
    assert manifest["verification"]["passed"]
    assert [(s["target"], s["engine"]) for s in manifest["stages"]] == [
        ("trial", "onnxruntime")
    ] * 2
    assert (tmp_path / "bundle" / "stage_2.licence").read_text() == "Trial"


def test_it_says_why_it_is_missing(stagecut, tmp_path):
    (tmp_path / "expired").touch()
    refused = stagecut(*SPLIT, check=False)
    assert "'trial' cannot be used here: its licence has expired" in refused.stdout + refused.stderr
    assert not (tmp_path / "bundle").exists()
