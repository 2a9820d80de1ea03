"""How a model on the Hugging Face Hub is named, and whether the Hub may be used."""

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote

from partitioner.errors import StagecutError

PREFIX = "hf:"
SETTING = "STAGECUT_HUB"

# No part may start with a dot or hold two in a row, since each becomes a part of a path.
_WORD = r"\w[\w.-]{0,95}"
_REPO = rf"(?P<repo>{_WORD}/{_WORD})"
_FILE = r"(?P<file>[^/\\\x00-\x1f][^\\\x00-\x1f]{0,299})"
_NAME = re.compile(rf"{_REPO}/?(@(?P<revision>\w[\w./+-]{{0,199}}))?(:{_FILE})?", re.ASCII)
_SITE = re.compile(r"(https?://)?(www\.)?(huggingface\.co|hf\.co)/", re.IGNORECASE)
_PAGE = re.compile(
    rf"{_REPO}(/(?P<page>tree|blob|resolve|commit)/(?P<revision>refs/\w+/[^/]+|[^/]+)(/{_FILE})?)?",
    re.ASCII,
)


@dataclass(frozen=True)
class HubName:
    repo: str
    revision: str | None = None
    file: str | None = None

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{self.repo}{revision}{f':{self.file}' if self.file else ''}"


def is_name(text: str) -> bool:
    """Whether a model that is given as text is meant to come from the Hub."""
    return text.startswith(PREFIX) or bool(re.match(r"https?://", text) and _SITE.match(text))


def parse(text: str) -> HubName:
    """OWNER/NAME[@REVISION][:FILE], or the address of its page."""
    name = text.strip().removeprefix(PREFIX).strip()
    if site := _SITE.match(name):
        page = _PAGE.fullmatch(unquote(re.split(r"[?#]", name[site.end() :])[0]).rstrip("/"))
        if page:
            file = None if page["page"] == "tree" else page["file"]
            name = str(HubName(page["repo"], page["revision"], file))
    match = _NAME.fullmatch(name)
    if not match or ".." in name or "--" in match["repo"] or _SITE.match(name):
        raise StagecutError(
            "invalid_parameter",
            f"'{text[:200]}' does not name a model on the Hub. Write OWNER/NAME as its page does, "
            "such as microsoft/resnet-50. You may add @REVISION, and :FILE for one ONNX file.",
        )
    return HubName(match["repo"], match["revision"], match["file"])


def is_enabled() -> bool:
    return os.environ.get(SETTING, "").strip().lower() not in ("0", "false", "no", "off")


def require_enabled() -> None:
    if not is_enabled():
        raise StagecutError(
            "hub_disabled",
            f"The Hub is switched off here, by {SETTING}. Start Stagecut without that setting, or "
            "download the model elsewhere and give its files.",
        )
