"""The tokens that a language model is verified on. No bundle holds them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from partitioner import limits
from partitioner.errors import StagecutError, summarise
from partitioner.execution.bundle.decoding.prose import SAMPLE_TEXT
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.graph.graph import Graph
from partitioner.progress import Progress

MOST_TOKENS, _SEEDED_TOKENS = 1024, 256
# Far more than so many tokens take.
MOST_CHARACTERS = 32 * MOST_TOKENS

Origin = Literal["given", "sample", "seeded"]


@dataclass(frozen=True)
class Passage:
    """The start of the user's text or of our sample, or else seeded ids."""

    tokens: tuple[int, ...]
    origin: Origin
    is_cut: bool = False
    token_bytes: float = 0.0


def given_passage(graph: Graph, tokenizer: str, text: str, progress: Progress) -> Passage:
    return _passage(graph, tokenizer, text, "given", progress)


def own_passage(graph: Graph, tokenizer: str | None, progress: Progress) -> Passage:
    if tokenizer:
        try:
            return _passage(graph, tokenizer, SAMPLE_TEXT, "sample", progress)
        except StagecutError as error:
            if error.code != "invalid_inputs":
                raise
            progress.notice(f"Random token ids are used instead of the sample text. {error.detail}")
    ids = np.random.default_rng(0).integers(0, _vocabulary(graph), _most(graph, _SEEDED_TOKENS))
    return Passage(tuple(ids.tolist()), "seeded")


def _passage(
    graph: Graph, tokenizer: str, text: str, origin: Origin, progress: Progress
) -> Passage:
    task = Task(_tokenize, tokenizer, text[:MOST_CHARACTERS])
    # A tokenizer holds a stranger's patterns, which may never end.
    with progress.span(0, 0):
        found = call(progress, "Tokenizing", task, seconds=limits.TOKENIZING_SECONDS)
    tokens = found[: _most(graph, MOST_TOKENS)]
    if len(tokens) < 2:
        raise _unfit("The text has fewer than two tokens. Give a paragraph or more.")
    if max(tokens) >= _vocabulary(graph):
        raise _unfit(
            f"The tokenizer gives ids past the model's vocabulary of {_vocabulary(graph):,}. Give "
            "the model's own (`tokenizer`)."
        )
    is_cut = len(tokens) < len(found) or len(text) > MOST_CHARACTERS
    return Passage(tuple(tokens), origin, is_cut, len(text[:MOST_CHARACTERS].encode()) / len(found))


def _tokenize(_: Progress, tokenizer: str, text: str) -> list[int]:
    from tokenizers import Tokenizer

    encoder = Tokenizer.from_str(tokenizer)
    encoder.no_padding()
    encoder.no_truncation()
    try:
        return list(encoder.encode(text).ids)
    except Exception as error:  # the library raises nothing narrower
        raise _unfit(
            f"The tokenizer fails on the text: {summarise(error, 150)} Give other text, in UTF-8."
        ) from None


def _vocabulary(graph: Graph) -> int:
    assert graph.decoder is not None
    return (graph.tensors[graph.decoder.logits].example or ())[-1]


def _most(graph: Graph, tokens: int) -> int:
    return min(tokens, graph.processing.get("generation", {}).get("context", tokens))


def _unfit(detail: str) -> StagecutError:
    return StagecutError("invalid_inputs", detail)
