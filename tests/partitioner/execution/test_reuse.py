"""Nothing is made twice, and nothing stale is ever used."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import partitioner
from partitioner import Plan, StagecutError
from partitioner.execution.bundle import errands, trials
from partitioner.execution.bundle.writing import write_each
from partitioner.execution.processes.children import Children
from partitioner.execution.reuse import store, upkeep
from partitioner.execution.reuse.shelf import Shelf
from partitioner.execution.workload import workload
from partitioner.formats.base import Holder, Source
from partitioner.progress import Progress
from tests.support.models import assert_close, noise
from tests.support.onnx_models import onnx_file, runtime_outputs

X = noise(2, 4)
NOTHING = {"stages": [], "reference": False}
SCALED = """
import keras
from factor import FACTOR

class Scaled(keras.layers.Layer):
    def call(self, x):
        return x * FACTOR
"""
KILLED_WHILE_KEEPING = """
import os, signal, sys
from pathlib import Path
from partitioner.execution.reuse import store

store.digest_of = lambda _: os.kill(os.getpid(), signal.SIGKILL)
store.keep(Path(sys.argv[1]), None, {"weights": Path(sys.argv[2])})
"""


class Messages(Progress):
    def __init__(self):
        super().__init__()
        self.seen = []

    def emit(self, kind, data):
        self.seen.append(data.get("message", ""))

    @property
    def conversions(self):
        return sum(message.startswith("Writing stage") for message in self.seen)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def started(monkeypatch):
    """The labels of the children."""
    labels, start = [], Children.start

    def noting(self, label, task, **options):
        labels.append(label)
        return start(self, label, task, **options)

    monkeypatch.setattr(Children, "start", noting)
    return labels


@pytest.fixture
def path(tmp_path):
    return onnx_file(tmp_path)


def split(path, cuts, out="out", targets=None, inputs=X, **options):
    """Checks the bundle against ONNX Runtime's own run of the file, and gives what was reused."""
    model, folder = partitioner.load(path), path.parent / out
    plan = Plan.from_cuts(model, cuts, targets)
    manifest = partitioner.split(model, plan, folder, inputs=inputs, **options)
    assert_close(partitioner.run(folder, X)["y"], runtime_outputs(path, x=X))
    return manifest["reused"]


def test_moving_a_split_converts_only_the_stages_that_it_touches(tmp_path, started):
    steps = "\n".join(f"t{n + 1} = Sin(t{n})" for n in range(6))
    text = f"g (float[N, 4] x) => (float[N, 4] y) {{ t0 = MatMul(x, w) {steps} y = Tanh(t6) }}"
    path, progress = onnx_file(tmp_path, text), Messages()
    assert split(path, ["t0", "t2", "t5"]) == NOTHING
    moved = split(path, ["t0", "t3", "t5"], progress=progress)
    assert (moved, progress.conversions) == ({"stages": [0, 3], "reference": False}, 2)
    assert "From the cache: stages 1, 4" in progress.seen
    assert split(path, ["t3", "t5"])["stages"] == [1, 2]
    started.clear()
    copy = shutil.copytree(tmp_path, tmp_path / "copy", ignore=lambda *_: ["cache", "out"])
    again = split(copy / path.name, ["t0", "t3", "t5"])
    assert again == {"stages": [0, 1, 2, 3], "reference": True}
    assert "Verifying" in started
    assert not [label for label in started if label.startswith(("Cutting", "Reading 'model"))]
    assert not split(path, ["t0", "t3", "t5"], inputs=X + 1)["reference"]


def test_a_file_that_is_saved_again_with_its_size_and_time_is_another_model(path):
    split(path, ["b"])
    before = path.stat()
    onnx_file(path.parent, w=noise(4, 4, seed=1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert split(path, ["b"]) == NOTHING


def test_nothing_is_kept_from_a_file_that_is_saved_again_midway(path, monkeypatch):
    model, content, start = partitioner.load(path), path.read_bytes(), Children.start

    def saving(self, *arguments, **options):
        onnx_file(path.parent, w=noise(4, 4, seed=1))
        return start(self, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Children, "start", saving)
        partitioner.split(model, Plan.from_cuts(model, ["b"]), path.parent / "other", inputs=X)
    path.write_bytes(content)
    assert split(path, ["b"]) == NOTHING


def test_editing_a_bundle_or_damaging_the_cache_spoils_nothing(path, cache):
    split(path, ["b"], "first")
    for out in ("second", "third"):
        assert split(path, ["b"], out) == {"stages": [0, 1], "reference": True}
        for file in path.parent.glob("*/stage_?.onnx"):
            with file.open("r+b") as edited:
                edited.write(b"edited")
    for number, pattern in enumerate(("stage_?.onnx", "entry.json")):
        for file in cache.rglob(pattern):
            file.write_bytes(file.read_bytes().replace(b"stage", b"stagE"))
        assert split(path, ["b"], f"after {number}")["stages"] == []
    next(cache.rglob("stage_1.onnx")).unlink()
    assert split(path, ["b"], "gone")["stages"] == [1]
    assert split(path, ["b"], "mended")["stages"] == [0, 1]


def test_work_goes_on_without_a_cache_and_while_it_is_cleared(path, cache, monkeypatch):
    cache.write_text("No folder can be made here.")
    assert split(path, ["b"]) == NOTHING
    cache.unlink()
    with monkeypatch.context() as patch:
        patch.setenv("STAGECUT_CACHE_GIB", "0")
        assert (split(path, ["b"]), cache.exists()) == (NOTHING, False)
        patch.setenv("STAGECUT_CACHE_GIB", "plenty")
        with pytest.raises(StagecutError, match="STAGECUT_CACHE_GIB is 'plenty'"):
            partitioner.load(path)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda out: split(path, ["b"], out), "ab"))
    take = store.Entry.take
    monkeypatch.setattr(
        store.Entry, "take", lambda *args: partitioner.clear_cache() and take(*args)
    )
    assert split(path, ["b"]) == NOTHING


def saved_model_in_capitals(folder):
    module = tf.Module()
    module.weight = tf.Variable(1.0)
    tf.saved_model.save(module, folder)
    return folder, (folder / "variables").rename(folder / "Variables") / "variables.index"


def shards_with_an_accent(folder):
    folder.mkdir()
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    model.save_weights(folder / "modèle.weights.json", max_shard_size=1)
    return folder / "modèle.weights.json", next(folder.glob("*.h5"))


def architecture_in_utf16(folder):
    folder.mkdir()
    (folder / "model.json").write_text(keras.Sequential().to_json(), "utf-16")
    return folder, folder / "model.json"


def asset_in_json(folder):
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)]).save(folder, zipped=False)
    (folder / "assets").mkdir(exist_ok=True)
    (folder / "assets/table.json").write_text("{}")
    return folder, folder / "assets/table.json"


@pytest.mark.parametrize(
    "save", [saved_model_in_capitals, shards_with_an_accent, architecture_in_utf16, asset_in_json]
)
def test_every_file_that_a_reader_takes_is_part_of_the_model(save, tmp_path):
    given, part = save(tmp_path / "model")
    source = Source(given, "model")
    Shelf(source, Progress()).keep(upkeep.STAGE, "key", None, {}, [])
    assert Shelf(source, Progress()).find(upkeep.STAGE, "key")
    part.write_bytes(part.read_bytes() + b"  ")
    assert not Shelf(source, Progress()).find(upkeep.STAGE, "key")


def test_what_a_killed_process_leaves_is_never_used_and_can_be_cleared(path, cache):
    place = upkeep.folder_of(Holder(1, 1)) / "model" / "reference-1"
    for drop in (partitioner.clear_cache, lambda: upkeep.forget_samples(1)):
        command = [sys.executable, "-c", KILLED_WHILE_KEEPING, place, path]
        assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
        assert (store.find(place), len(list(cache.rglob("weights")))) == (None, 1)
        drop()
        assert not list(cache.rglob("weights"))


def write_half(path):
    path.write_bytes(b"half")
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_half_a_reference_does_not_pass_for_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "save_arrays", lambda path, _: write_half(path))
    with pytest.raises(OSError, match="No space"):
        trials.Trial({}, tmp_path / "0.npz", ("y",)).save({"y": X})
    assert not (tmp_path / "0.npz").exists()


def test_work_goes_on_when_the_cache_fills_its_disk_or_loses_what_is_in_use(
    path, cache, monkeypatch
):
    with monkeypatch.context() as patch:
        for name in ("copy", "link_or_copy"):
            patch.setattr(store, name, lambda _, destination: write_half(destination))
        assert split(path, ["b"]) == NOTHING
    assert not list(cache.rglob(f"{store.ASIDE}*"))
    assert split(path, ["a", "b"]) == NOTHING
    wait = Children.wait

    def evicting(self, *arguments, **options):
        if self._children[0].label == "Cutting":
            partitioner.clear_cache()
        return wait(self, *arguments, **options)

    monkeypatch.setattr(Children, "wait", evicting)
    assert split(path, ["b"]) == {"stages": [1], "reference": False}


def test_the_least_recently_used_goes_first(path, monkeypatch):
    split(path, ["a"])
    split(path, ["c"])
    split(path, ["a"])
    most = partitioner.cache_use()["bytes"]
    monkeypatch.setenv("STAGECUT_CACHE_GIB", str(most / 2**30))
    partitioner.load(path, input_shapes={"x": (1, 4)})
    assert partitioner.cache_use()["bytes"] <= most
    assert split(path, ["a"]) == {"stages": [0, 1], "reference": True}
    assert split(path, ["c"]) != {"stages": [0, 1], "reference": True}


def test_a_random_model_is_verified_on_the_noise_that_was_kept(tmp_path):
    text = "g (float[N, 4] x) => (float[N, 4] y) { a = MatMul(x, w) r = RandomNormalLike(a) "
    model = partitioner.load(onnx_file(tmp_path, text + "b = Add(a, r) y = Tanh(b) }"))
    for cut, is_reused in (("b", False), ("b", True), ("a", False)):
        manifest = partitioner.split(model, Plan.from_cuts(model, [cut]), tmp_path / "out")
        assert (manifest["verification"]["passed"], manifest["reused"]["reference"]) == (
            True,
            is_reused,
        )


def test_plans_are_written_side_by_side_and_equal_files_once(tmp_path, monkeypatch, started):
    x = keras.Input((4,))
    ranked = keras.ops.cholesky(keras.layers.Reshape((2, 2))(keras.layers.Dense(4)(x)))
    keras.Model(x, ranked).save(tmp_path / "m.keras")
    model, progress = partitioner.load(tmp_path / "m.keras"), Messages()
    monkeypatch.setattr(errands, "_LEAST_SHARED_NODES", 0)
    monkeypatch.setattr(errands, "available_cores", lambda: [0, 1])
    plans = [Plan.whole(model, name) for name in ("tf", "litert", "xla", "openvino")]
    with workload(model, {model.graph.inputs[0].tensor: X}, 2, progress) as work:
        tf, litert, xla, openvino = write_each(work, plans)
    assert (progress.conversions, started.count("Cutting")) == (2, 2)
    (plain,), (compiled,) = tf[1]["stages"], xla[1]["stages"]
    assert plain["sha256"] == compiled["sha256"]
    assert (plain["options"]["xla"], compiled["options"]["xla"]) == (False, True)
    assert "for LiteRT: it has no built-in operator for 'Cholesky'" in litert.detail
    assert "for OpenVINO: it has no built-in operator for 'Cholesky'" in openvino.detail


def test_code_that_a_custom_layer_imports_counts(tmp_path, monkeypatch):
    (tmp_path / "scaled_layer.py").write_text(SCALED)
    (tmp_path / "factor.py").write_text("FACTOR = 2")
    monkeypatch.syspath_prepend(tmp_path)
    layer = __import__("scaled_layer").Scaled()
    keras.Sequential([keras.Input((4,)), layer]).save(tmp_path / "m.keras")
    for factor, stages in ((2, []), (2, [0]), (30, [])):
        (tmp_path / "factor.py").write_text(f"FACTOR = {factor}")
        model = partitioner.load(tmp_path / "m.keras", modules=["scaled_layer"])
        manifest = partitioner.split(model, Plan.whole(model, "onnxruntime"), tmp_path / "out")
        assert manifest["reused"]["stages"] == stages
        (found,) = partitioner.run(tmp_path / "out", X).values()
        np.testing.assert_allclose(found, X * factor, rtol=1e-6)


def test_a_model_in_memory_is_known_by_its_weights():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    for bias, is_known in ((0, False), (1, False), (0, True)):
        model.layers[0].bias.assign(np.full(4, bias))
        partitioner.load(model, progress=(progress := Messages()))
        assert any(message.startswith("From the cache") for message in progress.seen) == is_known


def test_a_zoo_model_is_built_and_read_once(started):
    first = partitioner.load("zoo:fc")
    started.clear()
    assert partitioner.load("zoo:fc").graph.to_dict() == first.graph.to_dict()
    assert len(started) == 1  # its archive is unpacked


def test_calibration_and_scores_are_reused_only_for_the_same_samples(tmp_path):
    text = """g (float[N, 16, 6, 6] x) => (float[N, 16] logits) {
        a = Conv(x, w) b = Relu(a) c = GlobalAveragePool(b) logits = Flatten(c)
    }"""
    model = partitioner.load(onnx_file(tmp_path, text, w=noise(16, 16, 3, 3)))
    found = []
    for seed, cut in ((0, "b"), (0, "b"), (0, "c"), (1, "b")):
        np.savez(tmp_path / "data.npz", x=noise(200, 16, 6, 6, seed=seed), y=np.arange(200) % 16)
        plan = Plan.from_cuts(model, [cut], ["onnxruntime-int8", "onnxruntime"])
        manifest = partitioner.split(
            model, plan, tmp_path / "out", calibration=tmp_path / "data.npz"
        )
        found.append((manifest["reused"]["stages"], manifest["verification"]["accuracy"]))
    assert [stages for stages, _ in found] == [[], [0, 1], [], [1]]
    assert found[0][1] == found[1][1]
    assert found[0][1]["unsplit"] == found[2][1]["unsplit"] != found[3][1]["unsplit"]
