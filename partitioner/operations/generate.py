"""One reply of a split language model."""

from typing import Annotated

from pydantic import Field, SkipValidation

from partitioner.files import PathLike
from partitioner.operations import open_bundle
from partitioner.operations.base import Conversations
from partitioner.operations.replies import Completion, Decoding
from partitioner.progress import Progress
from partitioner.runtime.generation.generator import Prompt
from partitioner.spec import Role


class Spec(Decoding):
    """Talk to the language model that a split wrote.

    Without a prompt it reads one from standard input, or chats if that is a terminal.
    """

    bundle: Annotated[PathLike, SkipValidation, Role.PYTHON_ONLY] = Field(kw_only=False)
    prompt: Annotated[Prompt, SkipValidation, Role.PYTHON_ONLY] = Field(kw_only=False)
    context: Annotated[int | None, Conversations.model_fields["context"]] = None
    progress: Annotated[Progress | None, SkipValidation, Role.PYTHON_ONLY] = None

    def open(self) -> open_bundle.OpenBundle:
        """For one conversation, so each stage has all cores."""
        return open_bundle.run(
            open_bundle.Spec(
                bundle=self.bundle, context=self.context, streams=1, progress=self.progress
            )
        )


Result = Completion


def run(spec: Spec) -> Result:
    """Load a bundle, and give its reply to text, to messages or to token ids.

    `open_bundle` keeps the stages loaded for further prompts, and gives the text as it comes.
    """
    with spec.open() as bundle:
        return bundle.generate(spec.prompt, **dict(spec.only(Decoding))).result(spec.progress)
