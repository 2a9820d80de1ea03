"""What a language model is planned for."""

from dataclasses import dataclass

from partitioner.graph.caching import batching_of, chunk_tokens, usual_context
from partitioner.graph.graph import Graph
from partitioner.graph.steps import StepSize


@dataclass(frozen=True)
class Usage:
    """`streams` conversations grow to `context` tokens. Their prompts have `prompt_tokens`."""

    context: int
    streams: int
    prompt_tokens: int | None = None

    @classmethod
    def of(
        cls,
        graph: Graph,
        context: int | None = None,
        streams: int | None = None,
        prompt_tokens: int | None = None,
    ) -> "Usage":
        return cls(context or usual_context(graph), streams or 1, prompt_tokens)

    @property
    def typical_prompt(self) -> int:
        """For speed, where none is given: a conversation is half full on average."""
        return self.prompt_tokens or max(1, self.context // 2)

    def largest_chunk(self, graph: Graph) -> StepSize:
        prompt = self.prompt_tokens or self.context
        return StepSize(1, min(prompt, chunk_tokens(graph)), prompt)

    def groups(self, graph: Graph, stages: int) -> int:
        """The conversations take their steps in so many batches, which keep all stages busy."""
        can_join = batching_of(graph) in ("left", "right")
        return min(self.streams, stages) if can_join else self.streams
