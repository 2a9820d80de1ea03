"""A model whose work depends on its input's values: Piper's estimate against its benchmark."""

import os
import statistics

import numpy as np

import partitioner
from benchmarks.goals import at_most
from benchmarks.models import empty_cache
from partitioner.plan.summary import summarise_plan

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "Hello world" in the voice's phonemes. Piper puts a zero between each two.
PHONEMES = (1, 20, 59, 24, 120, 59, 100, 3, 35, 120, 62, 122, 24, 17, 2)
DECODER_BEGINS = "/dec/conv_pre/Conv"
GOAL, ROUNDS = 20, 5


def main() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    ids = [number for phoneme in PHONEMES for number in (phoneme, 0)][:-1]
    scales = np.array([0.667, 1, 0.8], "float32")
    phrase = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}
    with empty_cache():
        model = partitioner.load(hf_hub_download(*VOICE), inputs=phrase)
        plan = partitioner.Plan.from_cuts(model, [DECODER_BEGINS])
        rough = [stage["time_ms"] or 0.0 for stage in summarise_plan(model.graph, plan)["stages"]]
        rounds = [_ratios(model, plan, rough) for _ in range(ROUNDS)]
    for what in rounds[0]:
        ratios = sorted(each[what] for each in rounds)
        error = 100 * abs(statistics.median(ratios) - 1)
        spread = f"estimate / measured from {ratios[0]:.2f} to {ratios[-1]:.2f}"
        at_most(f"error of the {what}, per cent", error, GOAL, spread)


def _ratios(
    model: partitioner.Model, plan: partitioner.Plan, rough: list[float]
) -> dict[str, float]:
    """Of estimates to measurements. `rough` are the stages' times without a profile."""
    partitioner.profile(model, "onnxruntime", refresh=True)
    result = partitioner.benchmark(model, plan, baselines="unsplit")
    share = _share([stage["compute_ms"] + stage["transfer_ms"] for stage in result["stages"]])
    profiled = [stage["predicted_ms"] for stage in result["stages"]]
    latency = result["latency_ms"]["p50"]
    return {
        "decoder's share, from FLOPs": _share(rough) / share,
        "latency, from FLOPs": sum(rough) / latency,
        "decoder's share, with a profile": _share(profiled) / share,
        "latency, with a profile": result["predicted_latency_ms"] / latency,
        "throughput, with a profile": result["predicted_throughput"] / result["throughput"],
    }


def _share(times: list[float]) -> float:
    return times[-1] / sum(times)
