import ast
import os
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.execution.bundle.manifest import listed_files, sha256_of
from partitioner.execution.bundle.standalone import SERVER_PACKAGES
from tests.support.custom_layers import Forgetful
from tests.support.models import assert_close, noise, refusal
from tests.support.onnx_models import onnx_file, runtime_outputs
from tests.support.site import ROOT


@pytest.fixture(scope="module")
def bundle(zoo, tmp_path_factory):
    model, folder = zoo("multi-input"), tmp_path_factory.mktemp("bundle")
    plan = Plan.from_cuts(model, ["a", "b", "flatten"], ["xla", "litert", "onnxruntime", "tf"])
    return folder, partitioner.split(model, plan, folder)


def run_alone(folder, *arguments):
    """Python, where Stagecut cannot be imported."""
    (folder / "partitioner.py").write_text("raise ImportError('not installed')")
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True)


def test_the_script_gives_the_unsplit_result_where_stagecut_cannot_be_imported(
    zoo, bundle, tmp_path
):
    image, features = noise(3, 28, 28, 1), noise(3, 26, 26, 32)
    np.savez(tmp_path / "in.npz", features=features, image=image)
    run_alone(tmp_path, bundle[0] / "run.py", "in.npz", "out.npz")
    assert partitioner.SplitLayer  # registers the marker for Keras' loader
    expected = keras.saving.load_model(zoo("multi-input").source.path)([image, features])
    assert_close(np.load(tmp_path / "out.npz")["classes"], expected)


def test_a_program_finds_in_the_script_all_that_the_first_release_had(bundle, tmp_path):
    first = ast.parse(zipfile.ZipFile(ROOT / "tests/released/0.1.0/bundle.zip").read("run.py"))
    defined = [s.name for s in first.body if isinstance(s, ast.FunctionDef | ast.ClassDef)]
    (tmp_path / "runtime.py").write_text("OWNER = 'the program'")
    program = f"""
import runpy, numpy, pathlib, runtime
folder = pathlib.Path({str(bundle[0])!r})
run = runpy.run_path(str(folder / "run.py"))
assert not {{name for name in {defined} if name[0] != "_"}} - run.keys()
assert run["ENGINES"]["litert"] is run["LiteRtEngine"]
pipeline = run["Pipeline"](folder, run["ENGINES"].__getitem__)
run["save_arrays"]("out.npz", pipeline(numpy.load(folder / "sample_inputs.npz")))
"""
    run_alone(tmp_path, "-c", program)
    expected = partitioner.run(bundle[0], bundle[0] / "sample_inputs.npz")
    assert_close(dict(np.load(tmp_path / "out.npz")), expected)


def test_a_bundle_needs_only_the_packages_of_its_own_stages(bundle, tmp_path):
    listed = (bundle[0] / "requirements.txt").read_text().split()
    assert listed == ["numpy", "ai-edge-litert", "onnxruntime", "tensorflow", *SERVER_PACKAGES]
    partitioner.split(onnx_file(tmp_path), None, tmp_path / "out")
    listed = (tmp_path / "out/requirements.txt").read_text().split()
    assert listed == ["numpy", "onnxruntime", *SERVER_PACKAGES]
    for absent in ("tensorflow", "keras", "ai_edge_litert", "onnx", "ml_dtypes", "pydantic"):
        (tmp_path / f"{absent}.py").write_text("raise ImportError('not installed')")
    run_alone(tmp_path, "-P", "out/run.py", "out/sample_inputs.npz", "out.npz")
    expected = runtime_outputs(
        tmp_path / "model.onnx", **np.load(tmp_path / "out/sample_inputs.npz")
    )
    assert_close(np.load(tmp_path / "out.npz")["y"], expected)


def test_the_manifest_lists_every_file_of_the_bundle(bundle):
    folder, manifest = bundle
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    digests = {str(path.relative_to(folder)): sha256_of(path) for path in files}
    del digests["manifest.json"]
    assert digests == listed_files(manifest)


def test_stage_files_are_in_their_targets_own_formats(bundle):
    folder, manifest = bundle
    files = [stage["file"] for stage in manifest["stages"]]
    assert files == ["stage_1.keras", "stage_2.tflite", "stage_3.onnx", "stage_4.keras"]
    assert keras.saving.load_model(folder / files[0]).output_shape == (None, 26, 26, 32)
    details = Interpreter(str(folder / files[1])).get_input_details()
    assert details[0]["shape_signature"].tolist() == [-1, 26, 26, 32]


def test_every_boundary_is_compared_against_keras_own_loader(bundle):
    verification = bundle[1]["verification"]
    assert [tensor["id"] for tensor in verification["tensors"]] == ["a", "b", "flatten", "classes"]
    assert verification["max_abs_error"] <= verification["tolerance"]
    assert verification["reference"] == "the unsplit model as Keras loads it"


def test_a_wrong_boundary_fails_although_the_saturated_output_is_right(tmp_path):
    x = keras.Input((4,))
    saturated = keras.Model(x, layers.Activation("sigmoid")(Forgetful(name="wrong")(x)))
    model = partitioner.load(saturated)
    error = refusal(partitioner.split, model, Plan.from_cuts(model, ["wrong"]), tmp_path / "out")
    assert error.code == "verification_failed"
    assert "'wrong', from stage 1" in error.detail
    assert [t["passed"] for t in error.data["verification"]["tensors"]] == [False, True]
    assert list(tmp_path.iterdir()) == []


def test_a_target_that_cannot_convert_names_the_stage_and_the_op(tmp_path):
    x = keras.Input((4,))
    model = partitioner.load(keras.Model(x, keras.ops.erfinv(x)))
    error = refusal(partitioner.split, model, Plan.whole(model, "onnxruntime"), tmp_path)
    assert "Stage 1 could not be written for ONNX Runtime" in error.detail
    assert "Erfinv" in error.detail


def test_an_invalid_graph_from_the_converter_is_blamed_on_its_stage(tmp_path):
    x = keras.Input((3,))
    model = partitioner.load(keras.Model(x, x[:, ..., None, :2]))  # tf2onnx miscounts the ellipsis
    error = refusal(partitioner.split, model, Plan.whole(model, "onnxruntime"), tmp_path)
    assert (error.code, error.data) == ("conversion_failed", {"stage": 0})


@pytest.mark.parametrize(
    ("inputs", "advice"),
    [
        ({"image": noise(1, 28, 28, 1)}, "inputs are ['image', 'features']"),
        ([noise(1, 28, 28), noise(1, 26, 26, 32)], "takes the shape (None, 28, 28, 1)"),
        ([np.full((1, 28, 28, 1), "a"), noise(1, 26, 26, 32)], "cannot hold"),
    ],
)
def test_inputs_that_do_not_fit_say_what_would(bundle, inputs, advice):
    assert advice in refusal(partitioner.run, bundle[0], inputs).detail


def test_a_changed_stage_file_is_not_run(zoo, tmp_path):
    partitioner.split(zoo("fc"), None, tmp_path)
    (tmp_path / "stage_2.keras").write_bytes(b"other")
    assert (
        "stage_2.keras has changed"
        in refusal(partitioner.run, tmp_path, noise(1, 28, 28, 1)).detail
    )
