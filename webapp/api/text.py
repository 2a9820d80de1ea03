"""NUL and lone surrogates: PostgreSQL stores neither, and UTF-8 has no form for the second.

No request may bring one in. One that an earlier version stored is shown as U+FFFD.
"""

import io
import re
from collections.abc import Mapping
from typing import IO, Any
from urllib.parse import unquote_to_bytes

from django.http import HttpRequest
from django.utils.datastructures import MultiValueDict
from rest_framework import parsers, renderers
from rest_framework.exceptions import ValidationError
from rest_framework.utils.encoders import JSONEncoder

_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
# An escaped backslash is matched too, so that the text after it is not taken for an escape.
_UNSTORABLE_IN_JSON = re.compile(r"(\\\\)|\\u0000|[\ud800-\udfff]")
_REPLACEMENT = "\ufffd"


def readable(text: str) -> str:
    return _UNSTORABLE.sub(_REPLACEMENT, text)


def require_storable(value: Any) -> None:
    if problem := _first_problem(value):
        raise ValidationError(problem)


def require_storable_request(request: HttpRequest, *, with_form: bool) -> None:
    require_storable({"path": request.path})
    require_storable(request.GET)
    _require_storable_query(request.META.get("QUERY_STRING", "").encode())
    if with_form:
        require_storable(request.POST)
        if request.content_type == FormParser.media_type:
            _require_storable_query(request.body)


def _first_problem(value: Any) -> Any:
    """Nested as the value is, like the errors of a serializer."""
    if isinstance(value, str):
        found = _UNSTORABLE.search(value)
        return found and [_advice(found[0])]
    if isinstance(value, MultiValueDict):
        entries: Any = ((key, item) for key, items in value.lists() for item in items)
    elif isinstance(value, dict):
        entries = value.items()
    elif isinstance(value, list):
        # A plan lists thousands of names, and each step of a drag as many numbers.
        kinds = set(map(type, value))
        if kinds == {int} or (kinds == {str} and not _UNSTORABLE.search("".join(value))):
            return None
        entries = enumerate(value)
    else:
        return None
    for key, item in entries:
        if problem := (isinstance(key, str) and _first_problem(key)) or _first_problem(item):
            return {readable(str(key)): problem}
    return None


def _advice(character: str) -> str:
    what = "the NUL character" if character == "\0" else "half of a surrogate pair"
    return f"This holds U+{ord(character):04X}, {what}, which is not text. Remove it."


def _require_storable_query(query: bytes) -> None:
    """Django's own decoding would replace a surrogate in silence."""
    for pair in query.split(b"&"):
        key, _, value = pair.partition(b"=")
        require_storable({_decoded(key): _decoded(value)})


def _decoded(quoted: bytes) -> str:
    raw = unquote_to_bytes(quoted)
    try:
        return raw.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return raw.decode(errors="replace")


Context = Mapping[str, Any] | None


class JSONParser(parsers.JSONParser):
    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Context = None
    ) -> Any:
        data = super().parse(stream, media_type, parser_context)
        require_storable(data)
        return data


class FormParser(parsers.FormParser):
    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Context = None
    ) -> Any:
        body = stream.read()
        data = super().parse(io.BytesIO(body), media_type, parser_context)
        _require_storable_query(body)
        require_storable(data)
        return data


class MultiPartParser(parsers.MultiPartParser):
    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Context = None
    ) -> Any:
        parsed = super().parse(stream, media_type, parser_context)
        require_storable(parsed.data)
        require_storable(parsed.files)
        return parsed


class ReadableEncoder(JSONEncoder):
    """Replaced and not escaped, so that a client can send back what it was given."""

    def encode(self, o: Any) -> str:
        return _UNSTORABLE_IN_JSON.sub(lambda found: found[1] or _REPLACEMENT, super().encode(o))


class JSONRenderer(renderers.JSONRenderer):
    encoder_class = ReadableEncoder
