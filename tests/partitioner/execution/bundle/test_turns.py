import json
import weakref

import numpy as np
import pytest

from partitioner import limits
from partitioner.execution.bundle.turns import PipelineInTurns
from tests.support.models import refusal


class Engines:
    """Each doubles its first input and adds any others."""

    def __init__(self):
        self.alive, self.loads, self.most = weakref.WeakSet(), [], 0

    def load(self, path, options):
        def engine(inputs):
            return [2 * inputs[0] + sum(inputs[1:])]

        self.loads.append((path.name, options))
        self.alive.add(engine)
        self.most = max(self.most, len(self.alive))
        return engine


def bundle(folder, stage_bytes, engines, **options):
    """The last stage also reads the model's input."""
    stages = [
        {
            **{"file": name, "inputs": list(reads), "outputs": [name], "bytes": stage_bytes},
            **{"engine": "", "target": "onnxruntime", "options": {}, "companions": {}},
        }
        for name, reads in (("a", "x"), ("b", "a"), ("c", "bx"))
    ]
    tensors = {name: {"dtype": "float32"} for name in "xabc"}
    manifest = {"stages": stages, "tensors": tensors, "outputs": [{"id": "c"}]}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return PipelineInTurns(folder, lambda _: engines.load, **options)


@pytest.mark.parametrize(("size", "most", "loads"), [(1, 3, 3), (limits.SMALL_MODEL_BYTES, 1, 6)])
def test_a_large_bundle_holds_one_stage_and_seldom_loads_it(size, most, loads, tmp_path):
    engines, batches = Engines(), ({"x": np.float32([n])} for n in range(50))
    answers = list(bundle(tmp_path, size, engines).answers(batches, "c"))
    assert np.concatenate(answers).tolist() == [9 * n for n in range(50)]
    assert (engines.most, len(engines.loads)) == (most, loads)


def test_only_the_named_stages_run_frugally(tmp_path):
    engines = Engines()
    list(bundle(tmp_path, 1, engines, frugal=["b"]).answers([{"x": np.float32([1])}], "c"))
    assert engines.loads == [("a", {}), ("b", {"frugal": True}), ("c", {})]


def test_a_stage_that_cannot_load_is_named_by_its_place_in_the_plan(tmp_path):
    engines = Engines()
    engines.load = lambda *_: 1 / 0
    answers = bundle(tmp_path, 1, engines, indices=[1, 2, 3]).answers([{}], "c")
    assert refusal(list, answers).detail.startswith("Stage 2 failed")
