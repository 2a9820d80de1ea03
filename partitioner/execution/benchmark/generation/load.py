"""What a language model is asked to do while it is measured."""

from dataclasses import dataclass

from partitioner.graph.graph import Graph
from partitioner.spec import invalid

USUAL_TOKENS = 64


@dataclass(frozen=True)
class Load:
    """`streams` conversations at once. Caches are filled to `context` before memory is read."""

    prompt_tokens: int
    new_tokens: int
    streams: int
    context: int

    @classmethod
    def of(
        cls,
        graph: Graph,
        prompt_tokens: int | None,
        new_tokens: int | None,
        streams: int | None,
        context: int | None,
    ) -> "Load":
        """Lengths that are left out shrink to fit the context."""
        own = graph.processing.get("generation", {}).get("context")
        room = context or own or 2**24
        left = room - prompt_tokens if prompt_tokens else room // 2
        new = new_tokens or max(2, min(USUAL_TOKENS, left))
        prompt = prompt_tokens or max(1, min(USUAL_TOKENS, room - new))
        if prompt + new > room:
            remedy = ", or raise `context`" if context and context != own else ""
            raise invalid(
                f"The prompt and its new tokens are {prompt:,} + {new:,} tokens, and the context "
                f"holds {room:,}. Lower `prompt_tokens` or `new_tokens`{remedy}."
            )
        return cls(prompt, new, streams or 1, context or prompt + new)

    @property
    def needs_filling(self) -> bool:
        return self.context > self.prompt_tokens + self.new_tokens

    @property
    def stream_counts(self) -> list[int]:
        """1, 2, 4 and so on, and last `streams`."""
        return [*(2**power for power in range((self.streams - 1).bit_length())), self.streams]
