"""The sentence above a result says when the split is slower than no split."""

import pytest

from partitioner.execution.benchmark.report import _outcome
from partitioner.training.report import _against_unsplit

LIMIT = "Stage 1 limits the pipeline"
BASELINES = [{"label": "TensorFlow", "throughput": 50}, {"label": "LiteRT", "throughput": 200}]


@pytest.mark.parametrize(
    ("limit", "throughput", "sentences"),
    [
        (LIMIT, 300, f"{LIMIT}, which has 6.00 times the throughput of TensorFlow."),
        (LIMIT, 195, f"{LIMIT}, which has 3.90 times the throughput of TensorFlow."),
        (
            LIMIT,
            100,
            f"{LIMIT}, which is slower than not splitting: it has 0.50 times the throughput of "
            "LiteRT. It has 2.00 times the throughput of TensorFlow.",
        ),
        (
            None,
            50,
            "This one stage has 0.25 times the throughput of LiteRT. It is about as fast as "
            "TensorFlow.",
        ),
    ],
)
def test_a_benchmark_is_held_against_the_best_way_of_not_splitting(limit, throughput, sentences):
    assert _outcome(limit, throughput, BASELINES) == sentences


def test_a_far_slower_split_is_not_rounded_to_nothing():
    assert "0.004 times" in _outcome(LIMIT, 0.2, BASELINES[:1])


@pytest.mark.parametrize(
    ("waiting", "replicas", "computed", "is_slower"),
    [
        (4, 1, (90, 90), False),
        (9, 1, (90, 90), True),
        (9, 2, (90, 90), False),
        (9, 1, (30, 90), False),
    ],
)
def test_a_training_step_is_held_against_its_stages_work(waiting, replicas, computed, is_slower):
    stages = [
        {"replica": replica, "busy_ms": 4, "waiting_ms": waiting, "samples_computed": samples}
        for replica in range(replicas)
        for samples in computed
    ]
    assert ("slower than not splitting" in _against_unsplit(stages)) == is_slower
