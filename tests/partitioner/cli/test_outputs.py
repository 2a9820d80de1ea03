"""No command destroys a file: not one that it reads, not the user's own, and not on a full disk."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import partitioner
from partitioner import Plan
from partitioner.execution.bundle.manifest import sha256_of
from partitioner.execution.bundle.standalone import SERVER_PACKAGES
from partitioner.training import checkpoints
from tests.support.commands import invoke, run_script
from tests.support.models import noise, refusal
from tests.support.onnx_models import CHAIN, onnx_model

RELEASED_BUNDLE = Path(__file__).parents[2] / "released/0.1.0/bundle.zip"
STANDALONE = ("requirements.txt", "stagecut_runtime")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save_model(onnx_model(CHAIN), folder / "m.onnx", **external)
    np.savez(folder / "in.npz", x=noise(2, 4))
    model = partitioner.load(folder / "m.onnx")
    plan = Plan.from_cuts(model, ["a", "b"])
    plan.save(folder / "plan.json")
    partitioner.split(model, plan, folder / "c")
    return folder


@pytest.fixture
def work(prepared, tmp_path, monkeypatch):
    """The current folder, with a model, its weights, samples, a plan and the bundle `c`."""
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "plan m.onnx --cut a --out m.onnx",
        "plan m.onnx --cut a --out c/../m.onnx",
        "plan m.onnx --cut a --out link",
        "plan m.onnx --cut a --out weights.bin",
        "plan m.onnx --plan plan.json --out plan.json",
        "bench m.onnx --trace m.onnx",
        "run c --inputs in.npz --out in.npz",
        "run c --inputs in.npz --out c/stage_1.onnx",
        "run c --inputs in.npz --out c/manifest.json",
        "split c/stage_1.onnx --out c",
        "split m.onnx --inputs c/sample_inputs.npz --out c",
        "split m.onnx --plan c/manifest.json --out c",
    ],
)
def test_no_command_writes_over_what_it_reads(work, command):
    (work / "link").symlink_to("m.onnx")
    before = contents(work)
    result = invoke(*command.split())
    assert result.exit_code == 2
    assert "this command reads it" in result.stderr
    assert contents(work) == before


@pytest.mark.parametrize(
    "output",
    ["sample_inputs.npz", "stage_1.onnx", "manifest.json", "run.py", "stagecut_runtime/cli.py"],
)
def test_nor_does_a_bundles_script(work, output):
    before = contents(work)
    result = run_script(work / "c", "sample_inputs.npz", output)
    assert "Choose another output" in result.stderr
    assert contents(work) == before


@pytest.mark.parametrize(
    "write",
    [
        lambda model, out: partitioner.slice_layer(model, "dense1", out),
        lambda model, out: partitioner.train(model, None, "synthetic", out),
        lambda model, out: partitioner.federate(model, None, "synthetic", out),
    ],
    ids=["slice", "train", "federate"],
)
def test_nor_do_the_functions_that_write_a_model(zoo, write):
    model = zoo("fc")
    assert "reads it" in refusal(write, model, model.source.path).detail


def test_another_programs_checkpoints_are_left_alone(zoo, tmp_path):
    (tmp_path / "checkpoint-step-100").mkdir()
    (tmp_path / "checkpoint-step-100-0a1b2c").mkdir()
    checkpoints.remove(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-step-100"]
    (tmp_path / "checkpoint.json").write_text('{"step": 100}')
    options = {"out": tmp_path / "m.keras", "checkpoint_dir": tmp_path}
    error = refusal(partitioner.train, zoo("fc"), None, "synthetic", **options)
    assert "would be overwritten" in error.detail
    assert (tmp_path / "checkpoint.json").read_text() == '{"step": 100}'


def test_a_plan_beside_a_model_in_its_folder_can_be_written_again(work):
    shutil.rmtree(work / "c")
    assert invoke("plan", work, "--cut", "b", "--out", "plan.json").exit_code == 0
    assert Plan.load("plan.json").stages[0].nodes == ("x", "a", "b")


def test_splitting_again_replaces_only_what_the_manifest_lists(work):
    own = ["notes.txt", "stage_1_finetuned.keras", "stage_1.keras", "stage_9.onnx"]
    for name in own:
        (work / "c" / name).write_text("mine")
    partitioner.split("m.onnx", None, "c")
    ours = ["manifest.json", "run.py", "sample_inputs.npz", "stage_1.onnx", *STANDALONE]
    assert {path.name for path in (work / "c").iterdir()} == {*own, *ours}
    assert {(work / "c" / name).read_text() for name in own} == {"mine"}


@pytest.mark.parametrize(
    "name", ["run.py", "sample_inputs.npz", "stage_1.onnx", "stagecut_runtime/cli.py"]
)
def test_a_bundles_file_that_the_user_has_changed_is_theirs(work, name):
    (work / "c" / name).write_text("mine")
    before = contents(work)
    assert f"'{name}' is not as a split" in refusal(partitioner.split, "m.onnx", None, "c").detail
    assert contents(work) == before


@pytest.mark.parametrize("folder", ["c", "project"])
def test_a_users_own_requirements_stay_and_the_bundles_go_into_its_runtime(work, folder):
    (work / folder).mkdir(exist_ok=True)
    (work / folder / "requirements.txt").write_text("mine")
    for _ in range(2):
        result = invoke("split", "m.onnx", "--out", folder)
        assert "the bundle's is stagecut_runtime/requirements.txt" in result.stderr
        assert (work / folder / "requirements.txt").read_text() == "mine"
        assert (work / folder / "stagecut_runtime/requirements.txt").read_text().split() == [
            "numpy",
            "onnxruntime",
            *SERVER_PACKAGES,
        ]


def test_a_changed_stage_that_is_not_in_the_way_stays(work):
    (work / "c/stage_3.onnx").write_text("mine")
    partitioner.split("m.onnx", None, "c")
    assert (work / "c/stage_3.onnx").read_text() == "mine"
    assert not (work / "c/stage_2.onnx").exists()


@pytest.mark.parametrize(
    "files",
    [
        {"run.py": "mine", "manifest.json": '{"stages": ["build", "test"]}'},
        {"manifest.json": '{"version": 1, "stages": []}'},
        {"manifest.json": "[]"},
        {"run.py": "mine"},
        {"stage_1.onnx": "mine"},
        {"stagecut_runtime": "mine"},
    ],
)
def test_a_folder_that_only_looks_like_a_bundle_is_left_alone(work, files):
    (work / "own").mkdir()
    for name, text in files.items():
        (work / "own" / name).write_text(text)
    before = contents(work)
    assert "not part of a bundle" in refusal(partitioner.split, "m.onnx", None, "own").detail
    assert contents(work) == before


def test_a_manifest_cannot_list_a_file_outside_its_folder(work):
    manifest = json.loads((work / "c/manifest.json").read_text())
    (work / "c/stage_2.onnx").rename(work / "stage_2.onnx")
    manifest["stages"][1]["file"] = "../stage_2.onnx"
    (work / "c/manifest.json").write_text(json.dumps(manifest))
    assert refusal(partitioner.split, "m.onnx", None, "c").code == "unwritable"
    assert (work / "stage_2.onnx").exists()


@pytest.mark.parametrize(
    "name", ["../in.npz", "stagecut_runtime/../../in.npz", "{work}/in.npz", "up/in.npz"]
)
def test_nor_does_a_split_remove_one(work, name):
    (work / "c/up").symlink_to(work)
    manifest = json.loads((work / "c/manifest.json").read_text())
    manifest["files"][name.format(work=work)] = sha256_of(work / "in.npz")
    (work / "c/manifest.json").write_text(json.dumps(manifest))
    result = invoke("split", "m.onnx", "--out", "c")
    assert (result.exit_code == 0) == name.startswith("up")
    assert (work / "in.npz").exists()


def test_the_runtime_is_not_written_through_a_link(work):
    (work / "elsewhere").mkdir()
    shutil.rmtree(work / "c/stagecut_runtime")
    (work / "c/stagecut_runtime").symlink_to(work / "elsewhere")
    assert "'stagecut_runtime' is not as" in refusal(partitioner.split, "m.onnx", None, "c").detail
    assert not contents(work / "elsewhere")


def test_a_bundle_of_the_first_release_is_replaced_and_its_unlisted_files_are_kept(work):
    zipfile.ZipFile(RELEASED_BUNDLE).extractall(work / "first")
    (work / "first/run.py").write_text("edited")
    partitioner.split("m.onnx", None, "first")
    assert {path.name for path in (work / "first").iterdir()} == {
        *("manifest.json", "run.py", "sample_inputs.npz", "stage_1.onnx"),
        *("run.py.old", "sample_inputs.npz.old", *STANDALONE),
    }
    assert (work / "first/run.py.old").read_text() == "edited"


def test_an_output_is_written_through_a_link_and_keeps_its_mode(work):
    (work / "plan.json").chmod(0o600)
    (work / "link.json").symlink_to("plan.json")
    invoke("plan", "m.onnx", "--cut", "c", "--out", "link.json")
    assert len(Plan.load("plan.json").stages) == 2
    assert (work / "plan.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "plan m.onnx --cut a --out data/new.json",
        "plan m.onnx --cut a --out data/old",
        "run c --inputs in.npz --out data/old",
        "bench m.onnx --seconds 0.1 --baselines unsplit --trace data/old",
        "split m.onnx --out data/c",
    ],
)
def test_a_full_disk_is_named_and_leaves_all_as_it_was(work, small_disk, command):
    disk = small_disk / "data"
    (disk / "old").write_text("earlier")
    shutil.copytree(work / "c", disk / "c")
    before = contents(disk)
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free))
    result = invoke(*command.split(), "--json")
    assert json.loads(result.stdout)["code"] == "disk_full"
    (disk / "filler").unlink()
    assert contents(disk) == before
    assert {path.name for path in disk.iterdir()} == {"old", "c"}
