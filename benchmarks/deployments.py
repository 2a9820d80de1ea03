"""A served bundle's throughput, against that of the same stages in a benchmark."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import partitioner
from benchmarks.goals import at_least
from benchmarks.load import client, send_load
from benchmarks.models import empty_cache
from benchmarks.site import Site, running_site
from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark.contenders import pipeline_contender
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.measure import measure_streams
from partitioner.execution.benchmark.measure import Contender, measure
from partitioner.execution.workload import Workload, workload
from partitioner.progress import Progress

# With their targets. The goal is for all, and hardest where a request takes little computing.
MODELS = {
    "hf:microsoft/resnet-50": "onnxruntime",
    "hf:HuggingFaceTB/SmolLM2-135M-Instruct": "onnxruntime-int8",
    "zoo:mobilenet-v2": "litert",
}
GOAL, ROUNDS, SECONDS, CLIENTS = 0.9, 7, 2.5, 4
PROMPT, NEW, NAME = 18, 96, "served"
# A model goes on counting, so no stream stops early, as none does in a benchmark. Each has PROMPT
# tokens, and begins unlike the others, so no cache is taken up.
PROMPTS = [", ".join(str(first + n) for n in range(4)) for first in range(101, 900, 100)]

# Takes a server's address and token, and gives its rate as a share of the pipeline's.
Share = Callable[[str, str], float]


def _answered(outcomes: list[Any]) -> list[Any]:
    assert not (errors := [each["error"] for each in outcomes if "error" in each]), errors[0]
    return outcomes


def _tensor_round(work: Workload, pipeline: Contender) -> tuple[float, Share]:
    (port,), (sample,) = pipeline.manifest["inputs"], work.feeds.values()
    np.savez(file := work.scratch / "sample.npz", allow_pickle=False, **{port["name"]: sample})
    own = measure(work, [pipeline], SECONDS, live=False)[0].figures["throughput"]

    def share(url: str, token: str) -> float:
        clients = [client("tensors", name=NAME, file=file)] * CLIENTS
        outcomes = _answered(send_load(url, token, clients, round(own * SECONDS) + 3 * CLIENTS))
        # Without the filling and draining, as in a benchmark.
        ends = sorted(each["ended"] for each in outcomes)[2 * CLIENTS : -CLIENTS]
        return float((len(ends) - 1) / (ends[-1] - ends[0]) / own)

    return own, share


def _text_round(work: Workload, pipeline: Contender) -> tuple[float, Share]:
    load = Load(PROMPT, NEW, CLIENTS, PROMPT + NEW)
    own = measure_streams(work.progress, [pipeline], load, SECONDS, [CLIENTS])[0].figures

    def share(url: str, token: str) -> float:
        clients = [client("texts", name=NAME, prompts=PROMPTS, tokens=NEW)] * CLIENTS
        outcomes = _answered(send_load(url, token, clients, len(PROMPTS)))
        assert all(each["answer"]["tokens"] == NEW for each in outcomes), "A reply stopped early"
        later = len(PROMPTS) * (NEW - 1)
        due = len(PROMPTS) * PROMPT / own["prompt_tokens_per_second"] + later / own["throughput"]
        took = max(each["ended"] for each in outcomes) - min(each["began"] for each in outcomes)
        return float(due / took)

    return own["throughput"], share


def _compare(site: Site, location: str, target: str) -> None:
    model = partitioner.load(location)
    load: dict[str, Any] = {"streams": CLIENTS} if model.graph.decoder else {}
    plan = partitioner.auto_split(model, 2, target, profile=True, **load).plan
    rates, shares = [], defaultdict(list)
    with workload(model, batch_of(model, 1), 1, Progress()) as work:
        pipeline = pipeline_contender(work, "pipeline", plan)
        partitioner.split(model, plan, bundle := Path(work.scratch, NAME))
        with (
            site.deployed(site.partitioned(location, plan.to_dict()["stages"]), NAME, **load),
            partitioner.serve(bundle, port=0, **load) as service,
        ):
            servers = {
                "stagecut serve": (service.url, "none"),
                "the dashboard": (site.url, site.token),
            }
            for _ in range(ROUNDS + 1):
                own, share = _text_round(work, pipeline) if load else _tensor_round(work, pipeline)
                rates.append(own)
                for name, server in servers.items():
                    shares[name].append(share(*server))
    print(
        f"  {location}: {median(rates[1:]):.1f} {'tokens' if load else 'samples'}/s in a benchmark"
    )
    for name, (_, *found) in shares.items():  # the first round warms up
        detail = f"{min(found):.2f} to {max(found):.2f} by round"
        at_least(f"  through {name}", median(found), GOAL, detail)


def main() -> None:
    with running_site() as site, empty_cache():
        for location, target in MODELS.items():
            _compare(site, location, target)
