"""What is refused before any work is sent to a machine."""

import pytest

import partitioner
from partitioner import Plan
from tests.support.joined import publish  # noqa: F401  (fixture)
from tests.support.models import noise, refusal


@pytest.mark.parametrize(
    ("targets", "code", "words"),
    [
        ("tf,machine=pi", "unsupported_on_target", "with --tensorflow"),
        ("litert,machine=pi", "unsupported_on_target", "install LiteRT there"),
        ("tf,machine=away", "machine_offline", "'away' is offline"),
        ("tf,machine=pie", "unknown_machine", "'pi'"),
        (["onnxruntime,machine=pi", "tf,resource=gpu"], "invalid_target", "only one of the two"),
    ],
)
def test_a_benchmark_says_what_a_machine_lacks(zoo, publish, targets, code, words):  # noqa: F811
    publish(pi={"runtimes": ["onnxruntime"]}, away={"is_online": False})
    error = refusal(partitioner.benchmark, zoo("fc"), Plan.from_markers(zoo("fc"), targets))
    assert (error.code, words in error.detail) == (code, True), error.detail


@pytest.mark.parametrize("operation", [partitioner.train, partitioner.federate])
def test_training_takes_all_of_stagecut(zoo, publish, tmp_path, operation):  # noqa: F811
    publish(pi={"runtimes": ["onnxruntime"]})
    plan, data = Plan.from_markers(zoo("fc"), "tf,machine=pi"), (noise(4, 4), noise(4, 4))
    error = refusal(operation, zoo("fc"), plan, data=data, loss="mse", out=tmp_path / "o.keras")
    assert "'pi' cannot run 'tf'" in error.detail
    assert "stagecut[cluster]" in error.detail
