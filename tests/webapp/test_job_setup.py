"""A job says what it ran, whatever becomes of its plan and data."""

from importlib import import_module

import pytest
from django.apps import apps

from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan
from partitioner.training.checkpoints import Position, commit
from tests.support.onnx_models import onnx_file
from webapp.jobs import lifecycle
from webapp.jobs.models import Job
from webapp.jobs.setup import setup_of, stages_to_keep
from webapp.library.models import Dataset, Model
from webapp.plans.models import SavedPlan
from webapp.storage import checkpoint_folder

MIGRATION = import_module("webapp.jobs.migrations.0007_setup")
BRANCHES = """m (float[N, 2] x) => (float[N, 2] y) {
    ["left/neg"] a = Neg(x) ["left/abs"] b = Abs(a)
    [sine] c = Sin(x) [cosine] d = Cos(x) [sum] y = Sum(b, c, d)
}"""


@pytest.fixture
def model(api, tmp_path):
    content = onnx_file(tmp_path, BRANCHES).read_bytes()
    return Model.objects.get(pk=api.imported(api.send({"m.onnx": content}))["id"])


def benchmark(api, model, **params):
    targets = ["onnxruntime,slowdown=4", "onnxruntime"]
    plan = api.post("plans/", model=model.pk, name="edge", cuts=["left/abs"], targets=targets)
    job = api.post("jobs/", kind="benchmark", plan=plan.json()["id"], params=params)
    assert job.status_code == 201, job.json()
    return job.json()


def cuts_of(graph: Graph, cut):
    document = Plan.from_cuts(graph, [cut]).to_dict()
    return [stage["cut"] for stage in stages_to_keep("partition", document, graph)]


def test_it_outlasts_the_plan_the_data_and_the_model(api, model, admin_user):
    data = Dataset.objects.create(owner=api.user, name="<b>rows</b>.csv", size=1)
    job = benchmark(api, model, inputs=data.pk, seconds=1, baselines="all")
    setup = job["setup"]
    assert (setup["plan_name"], setup["options"]) == ("edge", {"seconds": 1})
    assert setup["data"] == {"inputs": "<b>rows</b>.csv"}
    assert [(s["cut"], s["node_count"]) for s in setup["stages"]] == [("left", 3), (None, 3)]
    assert setup["stages"][0]["custom"]["slowdown"] == 4

    api.post(f"jobs/{job['id']}/cancel/")
    whole = Plan.whole(model.graph).to_dict()
    SavedPlan.objects.filter(pk=job["plan"]).update(name="other", document=whole)
    assert api.post(f"jobs/{job['id']}/rerun/").json()["setup"] == setup
    data.delete()
    assert api.delete(f"models/{model.pk}/").status_code == 204
    assert api.get("jobs/", kind="benchmark").json()["results"][-1]["setup"] == setup

    api.client.force_login(admin_user, "django.contrib.auth.backends.ModelBackend")
    assert "Cut after left" in api.client.get("/admin/jobs/job/?q=edge").text
    page = api.client.get(f"/admin/jobs/job/{job['id']}/change/").text
    for fact in ("slowdown=4.0), cut after left", "inputs: &lt;b&gt;rows", "seconds: 1"):
        assert fact in page


def test_cuts_differ_by_name_and_stored_jobs_get_theirs(api, model):
    assert cuts_of(model.graph, ["left/neg"]) == ["left/neg", None]
    assert cuts_of(model.graph, ["left/neg", "cosine"]) != cuts_of(model.graph, ["sine", "cosine"])

    job = benchmark(api, model)
    Job.objects.update(plan_name="", stages=[])
    MIGRATION.remember_plans(apps, None)
    assert api.get(f"jobs/{job['id']}/").json()["setup"] == job["setup"]
    model.delete()
    MIGRATION.remember_plans(apps, None)
    setup = api.get(f"jobs/{job['id']}/").json()["setup"]
    assert (setup["plan_name"], setup["stages"][0]["cut"]) == (None, "left/abs")


def test_a_models_own_samples_are_named(api):
    data = Dataset.objects.create(owner=api.user, name="own.npz", size=1)
    model = Model.objects.create(owner=api.user, name="m", options={"inputs": data.pk})
    lifecycle.enqueue(owner=api.user, kind="profile", queue="compute", model=model)
    job = lifecycle.claim("compute", "w")
    data.delete()
    assert api.get(f"jobs/{job.pk}/").json()["setup"]["data"] == {"inputs": "own.npz"}


@pytest.mark.parametrize(
    ("kind", "params", "options"),
    [
        ("benchmark", {"seconds": 5, "sweep": [], "baselines": "all", "remeasure": False}, {}),
        ("train", {"data": "mnist", "optimizer": "sgd", "seed": 0}, {"optimizer": "sgd"}),
        ("federate", {"optimizer": "sgd", "shuffle": False}, {"shuffle": False}),
        ("federate", {"preset": "cifar100", "clients": 10}, {"preset": "cifar100", "clients": 10}),
        ("generate", {"prompt": "Hello", "partition": 1}, {}),
    ],
)
def test_only_options_that_differ_from_the_defaults_are_listed(kind, params, options):
    assert setup_of(Job(kind=kind, params=params))["options"] == options


def test_a_resumed_job_keeps_its_earlier_rounds(api):
    model = Model.objects.create(owner=api.user, name="m")
    first = Job.objects.create(owner=api.user, model=model, kind="federate", state="cancelled")
    folder = checkpoint_folder(first.pk)
    folder.mkdir(parents=True)
    commit(folder, Position(epoch=2, history={"loss": [0.5, float("nan")]}), "fingerprint")
    resumed = api.post(f"jobs/{first.pk}/resume/").json()
    assert api.get(f"jobs/{first.pk}/").json()["resumed_by"] == [resumed["id"]]
    assert api.get("jobs/").json()["results"][0]["resumes"] == first.pk
    api.user.is_staff = api.user.is_superuser = True
    api.user.save()
    page = api.client.get(f"/admin/jobs/job/{first.pk}/change/").text
    assert f'As <a href="/admin/jobs/job/{resumed["id"]}/change/">' in page

    Job.objects.update(earlier_history=None)
    MIGRATION.remember_earlier_histories(apps, None)
    assert api.delete(f"jobs/{first.pk}/").status_code == 204
    later = api.get(f"jobs/{resumed['id']}/").json()
    assert later["earlier_history"] == resumed["earlier_history"] == {"loss": [0.5, None]}


def test_a_command_names_a_block_only_where_the_cut_ends_one(api, model):
    for cut, words in (("left/abs", "--cut left "), ("left/neg", "--cut left/neg ")):
        plan = api.post("plans/", model=model.pk, cuts=[cut]).json()["id"]
        assert words in api.post("jobs/command/", kind="partition", plan=plan).json()["command"]
