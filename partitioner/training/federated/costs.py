"""What one client computes and sends."""

import math

from typing_extensions import TypedDict

from partitioner.graph.graph import Graph, dtype_bytes
from partitioner.plan.plan import Plan
from partitioner.plan.summary import Estimate
from partitioner.plan.wiring import wire
from partitioner.training.job import TrainingJob


class ClientCosts(TypedDict):
    compute_ms_per_sample: float | None
    weight_bytes: int
    up_bytes_per_sample: int
    down_bytes_per_sample: int


def traffic_of(job: TrainingJob) -> tuple[int, int]:
    """Bytes for each example: activations and the server's labels up, and gradients down."""
    up = {key for link in job.forward_links if link.source == 0 for key in link.tensors}
    down = {key for link in job.backward_links if link.sink == 0 for key in link.tensors}
    on_server = [objective for objective in job.objectives if objective not in job.objectives_of(0)]
    feeds = job.binding.training.loss_feeds(on_server)
    labels = sum(math.prod(feed.shape) * dtype_bytes(feed.dtype) for feed in feeds)
    sent, returned = (sum(job.tensors[key].nbytes for key in keys) for keys in (up, down))
    return sent + labels, returned


def client_costs(graph: Graph, plan: Plan, batch_size: int, estimate: Estimate) -> ClientCosts:
    """From a training estimate. Weights travel once a round, and tensors for every sample."""
    costs, client = estimate["stages"][0], wire(graph, plan)[0]
    crossing = [
        graph.tensors[key]
        for key in client.outputs
        if any(reader.id not in client.nodes for reader in graph.consumers[key])
    ]
    total = costs["time_ms"]
    compute = None if total is None else (total - costs["transfer_ms"]) / batch_size
    return {
        "compute_ms_per_sample": compute,
        "weight_bytes": costs["weight_bytes"],
        "up_bytes_per_sample": sum(tensor.nbytes for tensor in crossing),
        "down_bytes_per_sample": sum(t.nbytes for t in crossing if "float" in t.dtype),
    }
