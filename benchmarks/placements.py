"""The throughput workloads of msr-fiddle/dnn-partitioning: their optima, and a placement's load.

The scoring shares no code with the planner.
"""

import math
from graphlib import CycleError, TopologicalSorter
from typing import Any

# From the authors' solver. It does not finish InceptionV3, whose two are from another exact one.
OPTIMA = {
    ("layer", "bert24_inference"): 17.78990625,
    ("layer", "bert24_training"): 41.7458125,
    ("layer", "gnmt_inference"): 32.910658203124996,
    ("layer", "gnmt_training"): 107.0044140625,
    ("layer", "inceptionv3_inference"): 51.551863586426,
    ("layer", "inceptionv3_training"): 122.761616210938,
    ("layer", "resnet50_inference"): 33.774666015625,
    ("layer", "resnet50_training"): 78.63181250000001,
    ("operator", "bert_L-12_training"): 437.9976378578455,
    ("operator", "bert_l-12_inference"): 147.47798444934838,
    ("operator", "bert_l-3_inference"): 27.9185676799125,
    ("operator", "bert_l-3_training"): 65.30314912208605,
    ("operator", "bert_l-6_inference"): 29.57950580645155,
    ("operator", "bert_l-6_training"): 72.86496632241122,
    ("operator", "resnet50_inference"): 124.34884977404485,
    ("operator", "resnet50_training"): 255.19441645217384,
}

Json = dict[str, Any]


def largest_load(workload: Json, placement: Json) -> float:
    """The time of the busiest device, or infinity if the placement breaks a rule."""
    nodes = {node["id"]: node for node in workload["nodes"]}
    accelerators = [device["nodes"] for device in placement["fpgas"]]
    processors = [device["nodes"] for device in placement["cpus"]]
    if len(accelerators) > workload["maxFPGAs"] or len(processors) > workload["maxCPUs"]:
        return math.inf
    if not _is_pipeline(workload, [*accelerators, *processors]):
        return math.inf
    loads = [sum(nodes[key]["cpuLatency"] for key in held) for held in processors]
    loads += [_accelerator_load(workload, set(held)) for held in accelerators]
    return float(max(loads))


def _accelerator_load(workload: Json, held: set[int]) -> float:
    nodes = [node for node in workload["nodes"] if node["id"] in held]
    fits = sum(node.get("size", 0) for node in nodes) <= workload["maxSizePerFPGA"]
    if not fits or not all(node["supportedOnFpga"] for node in nodes):
        return math.inf
    prices: dict[int, float] = {}
    crossing = set()
    for edge in workload["edges"]:
        prices.setdefault(edge["sourceId"], edge["cost"])
        if (edge["sourceId"] in held) != (edge["destId"] in held):
            crossing.add(edge["sourceId"])
    return float(
        sum(node["fpgaLatency"] for node in nodes) + sum(map(prices.__getitem__, crossing))
    )


def _is_pipeline(workload: Json, devices: list[list[int]]) -> bool:
    """Each node is placed once, with its class, and forward edges never lead back to a device."""
    nodes = workload["nodes"]
    if sorted(key for held in devices for key in held) != sorted(node["id"] for node in nodes):
        return False
    device_of = {key: number for number, held in enumerate(devices) for key in held}
    homes = {(node["colorClass"], device_of[node["id"]]) for node in nodes if "colorClass" in node}
    if len(homes) > len({colour for colour, _ in homes}):
        return False
    backward = {node["id"] for node in nodes if node["isBackwardNode"]}
    order = TopologicalSorter[int]()
    for edge in workload["edges"]:
        source, sink = device_of[edge["sourceId"]], device_of[edge["destId"]]
        if source != sink and edge["destId"] not in backward:
            order.add(sink, source)
    try:
        order.prepare()
    except CycleError:
        return False
    return True
