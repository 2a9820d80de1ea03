"""A language model's samples, where they are text: one passage, to verify and to score on."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.data.file import with_options
from partitioner.data.state import with_zero_state
from partitioner.execution.bundle.decoding.passage import MOST_CHARACTERS, given_passage
from partitioner.execution.model import Model, SampleSet
from partitioner.graph.caching import chunk_tokens
from partitioner.graph.stored import SampleFacts
from partitioner.progress import Progress

_PROMPT_TOKENS = 16


def with_passage(model: Model, given: Any, texts: Sequence[str], progress: Progress) -> Model:
    """It changes no size: the graph still describes one step of generation."""
    graph, name, text = model.graph, "", "\n".join(texts[:MOST_CHARACTERS])
    assert graph.decoder is not None
    assert model.tokenizer is not None
    if isinstance(given, str | os.PathLike):
        # As it is written, since a model also predicts blank lines and indentation.
        file = with_options(given, {})
        with Path(file).expanduser().open(encoding=file.encoding or "utf-8-sig") as opened:
            name, text = Path(file.name).name, opened.read(MOST_CHARACTERS + 1)
    passage = given_passage(graph, model.tokenizer, text, progress)
    key, length = graph.decoder.tokens, min(_PROMPT_TOKENS, chunk_tokens(graph))
    prompt = {key: np.array([passage.tokens[:length]], graph.tensors[key].dtype)}
    digest = hashlib.sha256(repr(passage.tokens).encode()).hexdigest()[:16]
    facts = SampleFacts(name=name, count=len(texts), labelled=False, fit=False, digest=digest)
    facts["tokens"] = len(passage.tokens)
    facts["compressed"] = {"form": "UTF-8 text", "bytes": passage.token_bytes}
    own = SampleSet(with_zero_state(graph, prompt), given, passage)
    return replace(model, graph=replace(graph, samples=facts), samples=own)
