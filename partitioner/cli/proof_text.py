"""A bundle's state, and a language model's verification, as text for a terminal."""

from collections.abc import Iterator

from partitioner.execution.bundle.decoding.proof import TEXTS
from partitioner.execution.bundle.manifest import Manifest, StageEntry
from partitioner.execution.bundle.verification import Verification
from partitioner.wording import plural


def kept_header(manifest: Manifest) -> list[str]:
    return ["Keeps"] if "state" in manifest else []


def kept_by(manifest: Manifest, stage: StageEntry) -> list[str]:
    state = {entry["output"] for entry in manifest.get("state", ())}
    noun = "cache" if "generation" in manifest else "tensor"
    return [plural(len(state.intersection(stage["outputs"])), noun)] if state else []


def quality_lines(verification: Verification) -> Iterator[str]:
    if not ((proof := verification.get("generation")) and (quality := proof["quality"])):
        return
    count = "the first " * quality["is_cut"] + plural(quality["tokens"], "token")
    yield (
        f"The top token agrees on {quality['agreement']:.1%} of {count} of {TEXTS[proof['text']]}, "
        f"with {', '.join(proof['lossy'])}."
    )
    if perplexity := quality["perplexity"]:
        yield (
            f"Perplexity goes from {perplexity['unsplit']:,.2f} to {perplexity['split']:,.2f} "
            f"({perplexity['change']:+.2%})."
        )
