"""What a verification says about generating, as data and in words."""

from typing_extensions import TypedDict

from partitioner.execution.bundle.decoding.passage import Origin
from partitioner.wording import plural

TEXTS: dict[Origin, str] = {
    "given": "the given text",
    "sample": "Stagecut's sample text",
    "seeded": "seeded token ids",
}


class Perplexity(TypedDict):
    """`change` is a share of the unsplit model's."""

    unsplit: float
    split: float
    change: float


class Quality(TypedDict):
    """Both sides predict `tokens` of a text, each from the true ones before it.

    `agreement` is the share for which their top token is the same. Seeded ids have no perplexity.
    """

    tokens: int
    is_cut: bool
    agreement: float
    perplexity: Perplexity | None


class GenerationProof(TypedDict):
    """Of the greedy `tokens`, all are the same or near ties, unless the plan has `lossy` choices.

    Only then is the `quality` measured. `batch_size` is 1 where conversations share no step.
    """

    text: Origin
    later_steps: int
    batch_size: int
    joined_steps: int
    tokens: int
    same_tokens: int
    near_ties: int
    lossy: list[str]
    quality: Quality | None


def describe(proof: GenerationProof) -> str:
    steps = plural(proof["later_steps"], "later step")
    covered = f"a prompt in chunks and {steps}"
    if proof["batch_size"] > 1:
        covered = f"a prompt in chunks, {steps} and batches of {proof['batch_size']} conversations"
    same, count = proof["same_tokens"], proof["tokens"]
    tokens = f"All {count}" if same == count else f"{same} of {count}"
    return f"That covers {covered}. {tokens} greedy tokens are the unsplit model's."


def notes_on(proof: GenerationProof) -> list[str]:
    notes, quality = [], proof["quality"]
    if ties := proof["near_ties"]:
        notes.append(
            f"At {plural(ties, 'step')}, the unsplit model's two best tokens lie within the "
            "tolerance of each other, and the stages chose the other one. Rounding decides such a "
            "tie, and replies differ from there on."
        )
    if quality and quality["is_cut"] and proof["text"] == "given":
        notes.append(f"The text is cut: only its first {quality['tokens']:,} tokens are scored.")
    return notes
