"""What a generate job is asked: a prompt or a conversation, within a shared server's limits."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import SkipValidation
from rest_framework import serializers
from typing_extensions import TypedDict

from partitioner.operations.replies import Decoding
from partitioner.spec import OptionError, Options, option
from webapp.jobs.params import job_problems

_MOST_CHARACTERS, _MOST_MESSAGES = 500_000, 1000
_MOST_STOPS, _MOST_STOP_CHARACTERS = 16, 200
_Role = Literal["system", "user", "assistant"]


class ChatMessage(TypedDict):
    role: _Role
    content: str


class ChatRequest(Decoding):
    """Either a prompt or messages."""

    prompt: Annotated[str | None, option("Prompt", "One message, or a text to continue.")] = None
    messages: Annotated[
        list[ChatMessage] | None, SkipValidation, option("Messages", "The conversation so far.")
    ] = None


def read_request(body: Any) -> Options:
    """The parameters to store."""
    # A form would give each value as a list.
    if type(body) is not dict:
        raise serializers.ValidationError("Send a JSON object with `prompt` or `messages`.")
    try:
        request = ChatRequest(**body)
        problems = dict((*job_problems(request, body), *_problems(request)))
    except OptionError as error:
        problems = error.problems
    if problems:
        raise serializers.ValidationError({key: [text] for key, text in problems.items()})
    return request.model_dump(mode="json", exclude_none=True)


def _problems(request: ChatRequest) -> Iterator[tuple[str, str]]:
    messages, stops = request.messages, request.stop
    if len(stops) > _MOST_STOPS or any(len(stop) > _MOST_STOP_CHARACTERS for stop in stops):
        yield "stop", f"takes up to {_MOST_STOPS} texts of {_MOST_STOP_CHARACTERS} characters."
    if (request.prompt is None) == (messages is None):
        yield "prompt", "or `messages` is needed. Give one of the two."
    elif messages is not None and not _are_messages(messages):
        roles = ", ".join(get_args(_Role))
        each = f"each with only a `role` ({roles}) and a `content` that is text"
        yield "messages", f"must be a list of 1 to {_MOST_MESSAGES:,}, {each}."
    else:
        texts = [request.system, request.prompt, *(each["content"] for each in messages or ())]
        if (length := sum(len(text or "") for text in texts)) > _MOST_CHARACTERS:
            problem = f"has {length:,} characters, and the limit is {_MOST_CHARACTERS:,}."
            yield "messages" if messages else "prompt", f"{problem} Shorten it."


def _are_messages(given: Any) -> bool:
    def is_message(each: Any) -> bool:
        has_keys = isinstance(each, dict) and each.keys() == {"role", "content"}
        return has_keys and each["role"] in get_args(_Role) and isinstance(each["content"], str)

    is_list = isinstance(given, list) and 0 < len(given) <= _MOST_MESSAGES
    return is_list and all(map(is_message, given))
