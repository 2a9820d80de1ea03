"""A folder for each machine."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import partitioner
from partitioner.execution.shipping import parts_of, shipments
from tests.support.commands import invoke
from tests.support.shipped import port_before, run_as_shown
from tests.support.site import ROOT
from tests.support.talking import expected, rendered


def run_shipped(machines):
    return run_as_shown([m["folder"] for m in machines], [m["commands"] for m in machines])


def names_in(machine):
    return {path.name for path in Path(machine["folder"]).iterdir()}


def test_a_language_model_talks_as_two_programs(talker, tmp_path):
    options = ["--out", tmp_path, "--address", "127.0.0.1", "--port", port_before(2)]
    first, second = json.loads(invoke("ship", talker[1], *options, "--json").stdout)["machines"]
    assert second["packages"] == ["numpy", "onnxruntime", "starlette>=1,<2", "uvicorn>=0.35"]
    assert first["packages"] == ["numpy", "onnxruntime", "tokenizers>=0.23,<1", "jinja2>=3.1.6"]
    assert {"stagecut_tokenizer.json", "stage_1.onnx"} <= names_in(first) - names_in(second)
    assert "stage_2.onnx" in names_in(second) - names_in(first)
    first["commands"][1] += " --max-tokens 8 --json"
    said = json.loads(run_shipped([first, second]))
    assert said["tokens"] == expected(talker[0], rendered("Hello"), 8)[0]

    again = invoke("ship", talker[1], "--out", tmp_path)
    assert (again.exit_code, "is there already" in again.stderr) == (2, True)
    shown = invoke("ship", talker[1], "--out", tmp_path / "more").stdout
    assert "--remote 2=http://MACHINE_2:8102" in shown
    assert shown.index("--serve 2 --host 0.0.0.0") < shown.index("--prompt Hello")


@pytest.mark.slow
def test_the_first_releases_bundle_gets_todays_runtime(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/0.1.0/bundle.zip", bundle := tmp_path / "old")
    machines = partitioner.ship(bundle, tmp_path, addresses="127.0.0.1", port=port_before(2))
    device, server = machines["machines"]
    assert device["packages"] == ["numpy", "ai-edge-litert"]
    assert (server["name"], "tensorflow" in server["packages"]) == ("machine-2-server", True)
    answers, folder = np.load(ROOT / "tests/released/0.1.0/answers.npz"), Path(device["folder"])
    np.savez(folder / "sample_inputs.npz", x=answers["x"])
    run_shipped([device, server])
    np.testing.assert_allclose(np.load(folder / "out.npz")["head"], answers["y"], atol=1e-6)


def manifest_with(*places):
    stages = [{"custom": place, "bytes": 6, "engine": "litert"} for place in places]
    return {"stages": stages, "tensors": {}, "inputs": []}


@pytest.mark.parametrize(
    ("places", "indices"),
    [
        ([None, None], [[0], [1]]),
        ([{"name": "pi"}, {"name": "desk"}, {"name": "pi"}], [[0, 2], [1]]),
        ([{"name": "a", "machine_name": "m"}, {"name": "b", "machine_name": "m"}], [[0, 1]]),
        ([{"resource": "m"}, {"machine_name": "m"}, {"resource": "m"}], [[0, 2], [1]]),
        ([{"name": "small", "memory_limit": 12}] * 3, [[0, 1], [2]]),
    ],
)
def test_stages_are_grouped_by_where_they_run(places, indices):
    assert [part.indices for part in parts_of(manifest_with(*places))] == indices


def test_addresses_are_quoted_or_refused():
    parts = parts_of(manifest_with(None, *[{"name": "../$(x) é"}] * 2))
    caller, server = shipments(parts, (), ["fd00::2"], 9000, "t")
    assert server["name"] == "machine-2-x"
    assert server["commands"][2] == "python run.py --serve 3 --host :: --port 9003 --token t"
    assert "--remote '3=http://[fd00::2]:9003'" in caller["commands"][1]
    for addresses, port in ((["a; b"], 1), (["http://a"], 1), (["a", "b"], 1), ([], 65533)):
        with pytest.raises(
            partitioner.StagecutError, match=r"not an address|after the first|at most"
        ):
            shipments(parts, (), addresses, port, "t")
