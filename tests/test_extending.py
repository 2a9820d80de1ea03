"""What docs/architecture.md says of adding an option or a kind of job, tried on a copy."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.site import ROOT, Site

pytestmark = pytest.mark.slow

OPTION = """
    remark: Annotated[str, option("Remark", "Is said back.", max_length=5)] = ""
"""
OPERATION = '''
from typing import Annotated

from typing_extensions import TypedDict

from partitioner.operations.base import OnPlan
from partitioner.spec import option


class Spec(OnPlan):
    """Count each stage's nodes."""

    command = "count"

    least_size: Annotated[int, option("Least size", ge=0)] = 0


class Counts(TypedDict):
    sizes: list[int]


Result = Counts


def run(spec: Spec) -> Result:
    model, _ = spec.open()
    sizes = (len(stage.nodes) for stage in spec.checked_plan(model.graph).stages)
    return {"sizes": [size for size in sizes if size >= spec.least_size]}
'''


def add_after(path, anchor, text):
    source = path.read_text()
    assert source.count(anchor) == 1
    path.write_text(source.replace(anchor, anchor + text))


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """A site whose library has one more option, in one file, and one more job, in three."""
    folder = tmp_path_factory.mktemp("extended")
    library = shutil.copytree(ROOT / "partitioner", folder / "source" / "partitioner")
    slicing = library / "operations" / "slice.py"
    add_after(slicing, '    command = "slice"\n', OPTION)
    add_after(slicing, "progress = spec.open()\n", "    progress.notice(spec.remark)\n")

    (library / "operations" / "count.py").write_text(OPERATION)
    registry = library / "operations" / "__init__.py"
    add_after(registry, "from partitioner.operations import (\n", "    count,\n")
    add_after(registry, '    "slice": slice,\n', '    "count": count,\n')
    function = 'count = as_function("count", operations.count.Spec, operations.count.run)\n'
    add_after(library / "__init__.py", "_run.Spec, _run.run)\n", function)

    site = Site(folder)
    site.environment["PYTHONPATH"] = f"{library.parent}:{ROOT}"
    with site:
        yield site


@pytest.fixture(scope="module")
def api(changed):
    return changed.client("admin")


@pytest.fixture(scope="module")
def model(api):
    return api.imported("fc")


def test_both_reach_python(changed):
    script = """
import partitioner
from partitioner.progress import Progress

class Printing(Progress):
    def notice(self, message):
        print(message)

model = partitioner.load("zoo:fc")
partitioner.slice_layer(model, "dense1", "sliced.keras", remark="hello", progress=Printing())
print(partitioner.count(model, partitioner.Plan.from_cuts(model, ["flatten"]), least_size=3))
"""
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, env=changed.environment, cwd=changed.folder)
    assert printed.decode().splitlines() == ["hello", "{'sizes': [3]}"]


def test_both_reach_the_command_line(changed):
    assert "--remark TEXT" in changed.run("slice", "--help")
    printed = changed.run("count", "zoo:fc", "--cut", "flatten", "--least-size", "3", "--json")
    assert json.loads(printed) == {"sizes": [3]}


def test_the_option_reaches_the_api(api, model):
    job = api.finished(api.start("slice", model, {"node": "dense1", "remark": "hello"}))
    assert api.until(job["id"], "notice")["message"] == "hello"
    request = {"kind": "slice", "plan": job["plan"], "params": job["params"]}
    assert "--remark hello" in api.post("jobs/command/", json=request).json()["command"]
    request["params"]["remark"] = "too long"
    assert list(api.post("jobs/", json=request).json()["fields"]["params"]) == ["remark"]


def test_the_job_reaches_the_api(api, model):
    job = api.finished(api.start("count", model, {"least_size": 3}, cuts=["flatten"]))
    assert job["result"] == {"sizes": [3]}
    request = {"kind": "count", "plan": job["plan"], "params": job["params"]}
    assert api.post("jobs/command/", json=request).json()["command"] == (
        "stagecut count zoo:fc --cut flatten --target tf --least-size 3"
    )
    request["params"]["least_size"] = -1
    assert api.post("jobs/", json=request).json()["detail"] == (
        "`least_size` must be 0 or more, not -1."
    )


def test_both_reach_the_schema(changed, api):
    schemas = api.get(f"{changed.url}/api/schema/?format=json").json()["components"]["schemas"]
    assert schemas["SliceParams"]["properties"]["remark"]["title"] == "Remark"
    assert schemas["CountParams"]["properties"]["least_size"]["minimum"] == 0
    assert schemas["Counts"]["required"] == ["sizes"]
