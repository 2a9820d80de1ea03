"""`python benchmarks/planner.py WORKLOAD.json` prints the placement that Stagecut's planner finds.

Only the formats are converted here. `python -m benchmarks planner` runs all 16 workloads,
held against their known optima.
"""

import json
import math
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from partitioner.plan.search.problem import Device, Flow, Lineup, Problem
from partitioner.plan.search.solve import solve

SECONDS = 24


def to_problem(workload: dict[str, Any]) -> Problem:
    nodes = workload["nodes"]
    unit = {node["id"]: index for index, node in enumerate(nodes)}
    backward = [bool(node["isBackwardNode"]) for node in nodes]
    classes: dict[Any, list[int]] = {}
    for index, node in enumerate(nodes):
        classes.setdefault(node.get("colorClass", f"alone {index}"), []).append(index)
    orphans = {
        u for members in classes.values() if all(backward[m] for m in members) for u in members
    }
    order, touched, price = [], dict[int, set[int]](), dict[int, float]()
    for edge in workload["edges"]:
        source, sink = unit[edge["sourceId"]], unit[edge["destId"]]
        touched.setdefault(source, {source}).add(sink)
        price.setdefault(source, edge["cost"])
        if not backward[sink]:
            order.append((source, sink))
        elif backward[source] and {source, sink} & orphans:
            order.append((sink, source))
    accelerator = Device(
        [node["fpgaLatency"] if node["supportedOnFpga"] else math.inf for node in nodes],
        [node.get("size", 0) for node in nodes],
        workload["maxSizePerFPGA"],
        per_byte=1,
    )
    return Problem(
        [accelerator, Device([node["cpuLatency"] for node in nodes], [0] * len(nodes))],
        Lineup.from_pool([workload["maxFPGAs"], workload["maxCPUs"]]),
        order,
        [Flow(frozenset(units), price[source]) for source, units in touched.items()],
        working=[0] * len(nodes),
        levels=[0] * len(nodes),
        ties=[pair for members in classes.values() for pair in pairwise(members)],
    )


def place(path: Path) -> dict[str, Any]:
    workload = json.loads(path.read_bytes())
    solution = solve(to_problem(workload), SECONDS)
    if not solution.stages:
        sys.exit("No placement fits the accelerators' memory and support.")
    ids = [node["id"] for node in workload["nodes"]]
    fpgas, cpus = (
        [{"nodes": [ids[u] for u in units]} for device, units in solution.stages if device == kind]
        for kind in (0, 1)
    )
    return {"fpgas": fpgas, "cpus": cpus, "maxLoad": solution.cost, "proven": solution.proven}


def main() -> None:
    from benchmarks.files import WORKLOADS
    from benchmarks.goals import at_least, at_most
    from benchmarks.placements import OPTIMA, largest_load

    if not WORKLOADS.is_dir():
        print("  skipped: the workloads are absent. See benchmarks/README.md.")
        return
    gaps, times, proven = [], [], 0
    for (level, name), optimum in OPTIMA.items():
        (path,) = (p for p in WORKLOADS.glob(f"*/{name}.json") if level in p.parent.name.lower())
        started = time.perf_counter()
        placement = place(path)
        times.append(time.perf_counter() - started)
        gaps.append(largest_load(json.loads(path.read_bytes()), placement) / optimum - 1)
        proven += placement["proven"]
        print(f"  {name}, by {level}: {gaps[-1]:+.4%} in {times[-1]:.1f} s", flush=True)
    at_least("Workloads solved optimally", sum(gap < 1e-7 for gap in gaps), 15, f"{proven} proven")
    at_most("Largest gap, per cent", 100 * max(gaps), 1)
    at_most("Longest search, seconds", max(times), 30)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(json.dumps(place(Path(sys.argv[1]))))
