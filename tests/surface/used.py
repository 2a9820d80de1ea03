"""A program written against the first release. It gives every option, and lists what it gets."""

import json
import zipfile

import keras
import numpy as np

import partitioner
from tests.support.commands import invoke

TABLE = "kind,shop,note,length,width\n" + "".join(
    f"{'rose' if n % 2 else 'iris'},{n % 3},{n},{n % 2}.5,0.{n}\n" for n in range(48)
)
FIT = {
    "loss": "sparse_categorical_crossentropy",
    "loss_weights": [1.0],
    "metrics": ["accuracy"],
    "from_logits": False,
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "momentum": 0.5,
    "weight_decay": 0.01,
    "global_clipnorm": 1.0,
    "freeze": ["first"],
    "batch_size": 8,
    "epochs": 1,
    "shuffle": False,
    "seed": 1,
    "validation_split": 0.25,
    "label_column": "kind",
    "raw_pixels": False,
    "crop": False,
    "flip": False,
    "standardise": False,
    "micro_batches": 2,
}
TRAIN = {
    **FIT,
    "ignore_columns": ["shop", "note"],
    "schedule": "gpipe",
    "replicas": 1,
    "recompute": [1],
    "checkpoint_seconds": 5,
}
FEDERATE = {
    **FIT,
    "ignore_columns": ["note"],
    "clients": 3,
    "rounds": 1,
    "clients_per_round": 2,
    "partition": "column",
    "alpha": 0.5,
    "client_column": "shop",
    "drop_out": 0.0,
    "server_optimizer": "sgd",
    "server_learning_rate": 1.0,
    "server_momentum": 0.1,
    "average_statistics": True,
    "workers": 1,
}
AUTOSPLIT = {
    "stages": 2,
    "targets": ["tf", "litert,memory=64MB,link=wifi"],
    "objective": "latency",
    "training": False,
    "batch_size": 2,
    "keep_tied": True,
    "pin": ["cut"],
    "seconds": 1,
    "profile": False,
    "measure": False,
}
PAGES = (
    *("/", "/jobs/", "/jobs/compare/", "/datasets/", "/targets/", "/account/", "/admin/"),
    *("/accounts/login/", "/accounts/password/", "/favicon.ico", "/healthz", "/api/docs/"),
)
# Whether these are there, or hold anything, depends on the machine's speed and cores.
TIMED_KEYS = {"samples_per_second"}
TIMED_CONTENTS = {
    *("notes", "advice", "warning", "disturbance", "interference", "spread", "gains"),
    *("skipped_baselines", "faster"),
}


def key_paths(value, path):
    """Every key, and the JSON type of each value that is not null."""
    if isinstance(value, dict):
        for key in value.keys() - TIMED_KEYS:
            yield f"{path}.{key}"
            if key not in TIMED_CONTENTS:
                yield from key_paths(value[key], f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif value is not None:
        kind = {bool: "boolean", str: "text"}.get(type(value), "number")
        yield f"{path} is {kind}"


def write_files(folder):
    layers = [keras.layers.Dense(8, name=name) for name in ("first", "cut")]
    head = keras.layers.Dense(2, "softmax", name="head")
    network = keras.Sequential([keras.Input((2,), name="x"), *layers, head], name="flowers")
    network.save(folder / "model.keras")
    np.savez(folder / "x.npz", x=np.ones((3, 2), "float32"))
    np.savez(folder / "xy.npz", x=np.ones((4, 2), "float32"), y=np.arange(4) % 2)
    (folder / "table.csv").write_text(TABLE)


def over_http(client, folder):
    model = client.imported(folder / "model.keras")
    reading = {"label_column": "kind", "ignore_columns": ["shop", "note"]}
    table = client.create("datasets/", files={"file": ("t.csv", TABLE)}, **reading)["id"]
    arrays, labelled = (
        client.create("datasets/", files={"file": (name, (folder / name).read_bytes())})["id"]
        for name in ("x.npz", "xy.npz")
    )
    target = client.create("targets/", name="surface", target="tf", link="wifi")["id"]
    plan = client.create("plans/", model=model, cuts=["cut"], targets=["tf", "surface"])["id"]
    for name, row in (("models", model), ("datasets", table), ("targets", target), ("plans", plan)):
        yield from key_paths(client.get(f"{name}/{row}/").json(), f"GET {name}/ID/ ")
    for path in ("zoo/", "datasets/builtin/", "targets/builtin/", "workers/", "account/", "no/"):
        yield from key_paths(client.get(path).json(), f"GET {path} ")
    yield from key_paths(client.get(f"models/{model}/graph/").json(), "GET graph ")
    estimate = client.post(f"models/{model}/estimate/", json={"cuts": ["cut"]})
    yield from key_paths(estimate.json(), "POST estimate ")
    for page in (*PAGES, f"/models/{model}/"):
        if client.get(client.base_url.join(page)).status_code < 400:
            yield f"page {page.replace(str(model), 'ID')}"

    jobs = {
        "partition": {"inputs": arrays, "calibration": labelled},
        "benchmark": {"batch_size": 2, "seconds": 1, "baselines": "unsplit", "sweep": [4]},
        "train": {"data": table, "no_shuffle": True, **TRAIN},
        "federate": {"data": table, **FEDERATE},
        "profile": {"targets": ["tf"], "batch_size": 1, "training": False, "refresh": True},
        "autosplit": AUTOSPLIT,
        "offload": {
            "accelerator": "litert",
            "fallback": "tf",
            "min_segment": 1,
            "exclude": ["cut"],
        },
        "slice": {"node": "cut", "parts": 2, "by": "columns"},
    }
    for kind, params in jobs.items():
        body = {"kind": kind, "plan": plan, "params": params}
        yield from key_paths(client.post("jobs/command/", json=body).json(), f"{kind} command ")
        job = client.finished(client.create("jobs/", **body)["id"])
        yield from key_paths(job, f"{kind} job ")
        for event in client.events(job["id"]):
            # Whether these occur depends on the machine.
            if event["type"] not in ("notice", "progress"):
                yield from key_paths(event, f"{kind} event {event['type']} ")
        table_file = client.get(f"jobs/{job['id']}/csv/")
        if table_file.is_success:
            header = table_file.text.lstrip("\ufeff").splitlines()[0]
            yield from (f"{kind} column {name}" for name in header.split(","))
        for artifact in job["artifacts"]:
            yield f"{kind} artifact {artifact['name']}"
            if artifact["name"].endswith(".zip"):
                (folder / "bundle.zip").write_bytes(client.get(artifact["url"]).content)
                names = zipfile.ZipFile(folder / "bundle.zip").namelist()
                yield from (f"bundle file {name}" for name in names if "/" not in name)
    client.delete(f"targets/{target}/")


def in_a_shell(folder):
    model, bundle = folder / "model.keras", folder / "bundle"
    for arguments in (
        ("inspect", model),
        ("plan", model, "--stages", 2, "--seconds", 1, "--out", folder / "plan.json"),
        ("split", model, "--plan", folder / "plan.json", "--out", bundle),
        ("run", bundle, "--inputs", folder / "x.npz", "--out", folder / "y.npz"),
    ):
        done = invoke(*arguments, "--json")
        assert done.exit_code == 0, done.output
        yield from key_paths(json.loads(done.stdout), f"stagecut {arguments[0]} --json ")
    refusal = invoke("inspect", folder / "absent.keras", "--json")
    yield f"a mistake exits {refusal.exit_code}"
    yield from key_paths(json.loads(refusal.stdout), "a mistake --json ")


def in_python(folder):
    model = partitioner.load(folder / "model.keras")
    plan = partitioner.Plan.from_cuts(model, ["cut"])
    data, out = folder / "table.csv", folder / "trained.keras"
    for name, result in (
        ("train", partitioner.train(model, plan, data, out, **TRAIN)),
        ("federate", partitioner.federate(model, plan, data, out, **FEDERATE)),
        ("auto_split", partitioner.auto_split(model, **AUTOSPLIT).report),
    ):
        assert isinstance(result, dict)
        yield from key_paths(json.loads(json.dumps(result)), f"{name}() ")
