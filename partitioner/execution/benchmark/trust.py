"""Whether figures can be trusted, and if not, why and what to do."""

from collections.abc import Sequence

from partitioner.execution import interference
from partitioner.execution.benchmark.driver import Measurements

# A quiet machine drifts by less. A baseline's rounds are shorter, and so differ more.
_MOST_SPREAD, _MOST_BASELINE_SPREAD = 0.3, 0.5

# Figures, with the label of what they are of.
Labelled = Sequence[tuple[str, Measurements]]


def warning(pipelines: Labelled, baselines: Labelled = ()) -> str | None:
    """A cause that was measured comes before rounds that disagree, which it explains."""
    checks = (
        ("These figures cannot be trusted", _disturbance(pipelines)),
        ("The comparison cannot be trusted", _disturbance(baselines)),
        ("These figures cannot be trusted", _disagreement(pipelines, _MOST_SPREAD)),
        ("The comparison cannot be trusted", _disagreement(baselines, _MOST_BASELINE_SPREAD)),
    )
    return next((f"{verdict}: {reason}" for verdict, reason in checks if reason), None)


def _disturbance(runs: Labelled) -> str | None:
    watched = [(label, own["interference"]) for label, own in runs if "interference" in own]
    disturbed = [pair for pair in watched if interference.is_disturbed(pair[1])]
    if not disturbed:
        return None
    label, worst = max(disturbed, key=lambda pair: pair[1]["share"])
    cause, remedy = interference.explain(worst)
    return f"{cause} during the turns of {label}. {remedy}, and measure again."


def _disagreement(runs: Labelled, most: float) -> str | None:
    for label, own in runs:
        if own["spread"] > most:
            return (
                f"the rounds of {label} differ by {own['spread']:.0%}, so the machine's speed "
                "changed meanwhile. Measure again, and for longer."
            )
    return None
