"""The README's stories run as they are written, and print what it shows."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.checkpoints import load_from_hub
from tests.support.site import ROOT

STORIES = dict(
    re.findall(r"^### (.*?)\n(.*?)(?=^##)", (ROOT / "README.md").read_text(), re.S | re.M)
)


def commands_of(story):
    """Each with the lines that are shown under it."""
    typed = "".join(re.findall(r"```console\n(.*?)```", story, re.S))
    return [step.splitlines() for step in re.split(r"^\$ ", typed, flags=re.M)[1:]]


def pattern_of(lines):
    """The last digits of a figure may depend on the processor, so only whole numbers count."""
    shown = re.escape(" ".join(" ".join(lines).split()))
    with_gaps = re.sub(r"(\\ )?\\\.\\\.\\\.(\\ )?", ".*", shown)
    return re.sub(r"\\\.\d+", lambda _: r"(\.\d+)?", with_gaps)


@pytest.mark.wide
@pytest.mark.parametrize("title", STORIES)
def test_a_story(title, tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in set(re.findall(r"hf:(\S+)", STORIES[title])):
        load_from_hub(name)
    folder = tmp_path / "clone"
    folder.mkdir()
    (folder / "partitioner").symlink_to(ROOT / "partitioner")
    piped = {"cwd": folder, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as background:
        for command, *shown in commands_of(STORIES[title]):
            words = shlex.split(command)
            if command == "kill $!":
                background.close()
                continue
            if words[-1] == "&":
                server = background.enter_context(subprocess.Popen(words[:-1], **piped))
                background.callback(server.terminate)
                printed = server.stdout.readline()
            else:
                printed = subprocess.run(words, check=True, **piped).stdout
            assert re.fullmatch(pattern_of(shown), " ".join(printed.split())), printed
