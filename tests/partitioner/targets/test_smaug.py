import subprocess
import sys

import numpy as np
import pytest

import partitioner
from partitioner.plan import runtimes
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import wire
from partitioner.runtime.engines.smaug import SmaugEngine, smaug_messages
from partitioner.targets.smaug.builder import Builder
from partitioner.targets.smaug.writing import export
from tests.support.accelerated import BOTH_BACKENDS, REFERENCE_ONLY
from tests.support.models import assert_close, noise, open_here, refusal

TOLERANCES = {"smaug-reference": 1e-4, "smaug-smv": 1e-2}


@pytest.mark.parametrize(
    ("case", "name"),
    [(case, name) for case in BOTH_BACKENDS for name in TOLERANCES]
    + [(case, "smaug-reference") for case in REFERENCE_ONLY],
)
def test_an_export_evaluates_to_what_keras_gives(case, name, tmp_path):
    model = (BOTH_BACKENDS | REFERENCE_ONLY)[case]()
    model.save(tmp_path / "m.keras")
    opened, x = open_here(tmp_path / "m.keras"), noise(2, *model.input.shape[1:]).astype("float16")
    (stage,) = wire(opened.graph, partitioner.Plan.whole(opened.graph, name))
    assert not runtimes.get(name).obstacles(opened.graph, stage.nodes)
    exported = export(opened.cut(stage), tmp_path / "m", runtimes.get(name), [x])
    engine = SmaugEngine(exported.path, exported.options)
    assert_close(engine([x]), model(x), TOLERANCES[name])
    assert_close(engine.unpack(engine.evaluate()), [own[0] for own in engine([x])], 0)


@pytest.mark.parametrize("case", REFERENCE_ONLY)
def test_what_smv_gets_wrong_is_refused(case, tmp_path):
    model = partitioner.load(REFERENCE_ONLY[case]())
    error = refusal(partitioner.split, model, partitioner.Plan.whole(model, "smaug-smv"), tmp_path)
    assert error.code == "unsupported_on_target"
    assert "SMV" in error.detail


def test_float16_is_padded_to_eight_and_packed_in_signed_pairs(tmp_path):
    builder = Builder("SMV")
    builder.write(builder.data([[1, -2, 0.5]]), "m", tmp_path / "topo", tmp_path / "params")
    (data,) = (
        smaug_messages()["TensorDataArray"]
        .FromString((tmp_path / "params").read_bytes())
        .data_array
    )
    assert list(data.half_data) == [0xC000_3C00 - 2**32, 0x3800, 0, 0]
    assert all(word in (tmp_path / "topo").read_text() for word in ("AllDma", "alignment: 8"))


@pytest.mark.slow
@pytest.mark.parametrize("name", TOLERANCES)
@pytest.mark.parametrize(
    ("model", "offloaded"),
    [
        ("accelerator-cnn", {"conv1", "logits"}),
        ("lstm-attention", {"encoder", "attention", "tokens"}),
    ],
)
def test_zoo_models_go_through_offload_and_verify(zoo, model, offloaded, name, tmp_path):
    plan = partitioner.offload(zoo(model), name).plan
    assert plan.stages[-1].target == name
    assert offloaded <= set(plan.stages[-1].nodes)
    manifest = partitioner.split(zoo(model), plan, tmp_path)
    assert manifest["verification"]["relative_tolerance"] == TOLERANCES[name]
    assert manifest["stages"][-1]["file"].endswith("_topo.pbtxt")
    assert "SMAUG's documented MACs" in summarise_plan(zoo(model).graph, plan)["basis"]
    if len(plan.stages) == 1:
        subprocess.run(
            [sys.executable, "run.py", "sample_inputs.npz", "o.npz"], cwd=tmp_path, check=True
        )
        assert np.load(tmp_path / "o.npz")["logits"].shape == (1, 10)


def test_a_stage_takes_part_in_a_pipeline_as_emulated(zoo):
    plan = partitioner.Plan.from_cuts(zoo("lenet5"), ["pool1"], ["smaug-smv", "tf"])
    result = partitioner.benchmark(zoo("lenet5"), plan, seconds=0.2, baselines="unsplit")
    assert result["basis"] == "emulated"
    assert result["verification"]["passed"]
