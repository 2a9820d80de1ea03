"""Bundles behind servers, and plain calls of them."""

import contextlib
import shutil
import subprocess
import sys

import httpx
import numpy as np

import partitioner
from partitioner.execution.machines.certificates import self_signed
from tests.support.onnx_models import onnx_file


def split_chain(folder, cuts=("Relu",), **weights):
    """Gives the file of a small model from `x` to `y`, and its bundle."""
    folder.mkdir(exist_ok=True)
    model = partitioner.load(source := onnx_file(folder, **weights))
    nodes = [next(n.id for n in model.graph.operations if n.op == op) for op in cuts]
    partitioner.split(model, partitioner.Plan.from_cuts(model, nodes), folder / "bundle")
    return source, folder / "bundle"


def only_stage(bundle, number, folder):
    """A copy without the other stages' files."""

    def others(_, names):
        return [n for n in names if n.startswith("stage_") and n[6] != str(number)]

    return shutil.copytree(bundle, folder, ignore=others)


@contextlib.contextmanager
def stage_server(bundle, number, *options, port=0):
    """Gives its process, which has a `url`."""
    command = [sys.executable, "run.py", "--serve", number, "--port", port, *options]
    with subprocess.Popen(
        map(str, command), cwd=bundle, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            server.url = server.stdout.readline().split()[-1]
            yield server
        finally:
            server.kill()


def tls_files(folder):
    identity = self_signed(["127.0.0.1"])
    (folder / "cert.pem").write_text(identity.certificate)
    (folder / "key.pem").write_text(identity.key)
    return folder / "cert.pem", folder / "key.pem"


def client_of(url, **options):
    return httpx.Client(base_url=url, trust_env=False, timeout=120, **options)


def request_of(**arrays):
    return {
        "inputs": [
            {"name": name, "datatype": "FP32", "shape": array.shape, "data": array.tolist()}
            for name, array in arrays.items()
        ]
    }


def outputs_of(response):
    assert response.status_code == 200, response.text
    return {o["name"]: np.reshape(o["data"], o["shape"]) for o in response.json()["outputs"]}
