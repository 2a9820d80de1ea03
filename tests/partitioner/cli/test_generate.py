"""`stagecut generate`, and a bundle's run.py in an interpreter that has only its requirements."""

import importlib.metadata
import json
import os
import pty
import re
import signal
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from partitioner.runtime.generation import console
from tests.support.commands import invoke
from tests.support.site import ROOT, STAGECUT
from tests.support.talking import CUT, expected, rendered


def link_installed(lines, packages):
    for wanted in map(Requirement, lines):
        if wanted.marker is None or wanted.marker.evaluate({"extra": ""}):
            found = importlib.metadata.distribution(wanted.name)
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (packages / top).exists():
                    (packages / top).symlink_to(found.locate_file(top))
            link_installed(found.requires or (), packages)


@pytest.fixture(scope="module")
def script(talker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    link_installed((talker[1] / "requirements.txt").read_text().split(), packages)
    assert not {"torch", "pydantic"} & {path.name for path in packages.iterdir()}
    return [folder / "bin/python", "-E", talker[1] / "run.py"]


@pytest.fixture(params=["stagecut", "run.py"])
def command(request, talker, script, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT) if request.param == "stagecut" else "")
    return script if request.param == "run.py" else [*STAGECUT, "generate", talker[1]]


def test_both_commands_take_the_same_options_and_draw_the_same_tokens(talker, script):
    options = "--prompt Hi --system Be --temperature 0.9 --top-p 0.8 --seed 0 --context 40 --json"
    options = [*options.split(), "--stop", "zzz", "--stop", "yyy", "--max-tokens", "50"]
    ours = json.loads(invoke("generate", talker[1], *options).stdout)
    theirs = json.loads(subprocess.check_output([*script, *options]))
    assert ours.keys() == theirs.keys()
    assert (ours["tokens"], ours["seed"], ours["finish_reason"]) == (theirs["tokens"], 0, "context")
    helps = invoke("generate", "--help").stdout, subprocess.getoutput(f"{script[0]} {script[2]} -h")
    flags = [set(re.findall(r"--[a-z-]+", text)) for text in helps]
    serving = "--serve --remote --host --port --token --certificate --key --ca --queue --threads"
    others = {"--top", "--import", "--streams", "--max-request-mb", *serving.split()}
    assert flags[0] == flags[1] - others


def test_text_goes_to_stdout_and_figures_to_stderr(talker, script, tmp_path):
    _, text = expected(talker[0], "né\nend", 9)
    (tmp_path / "prompt.txt").write_bytes("né\r\nend\r\n".encode("utf-16"))
    options = ["--raw", "--max-tokens", "9"]
    ours = invoke("generate", talker[1], *options, "--prompt-file", tmp_path / "prompt.txt")
    theirs = subprocess.run([*script, *options], input="né\nend\n", capture_output=True, text=True)
    for done in (ours, theirs):
        assert done.stdout == f"{text}\n"
        assert "7 in the prompt (0 reused), 9 new" in done.stderr
        assert "tokens/s" in done.stderr


def test_a_prompt_beyond_the_context_is_refused_with_both_lengths(talker, script):
    options = ["--prompt", "a" * 30, "--raw", "--context", "20"]
    ours = invoke("generate", talker[1], *options)
    theirs = subprocess.run([*script, *options], capture_output=True, text=True)
    assert (ours.exit_code, theirs.returncode) == (2, 2)
    assert ours.stderr == theirs.stderr
    assert "30 tokens, and the context holds 20" in ours.stderr


def test_the_script_refuses_a_prompts_options_beside_inputs(talker, script):
    arguments = [talker[1] / "sample_inputs.npz", "--max-tokens", "5"]
    done = subprocess.run([*script, *arguments], capture_output=True, text=True)
    assert done.returncode == 2
    assert "unrecognized arguments: --max-tokens" in done.stderr


def test_a_closed_pipe_ends_it_quietly(command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--prompt", "a", "--max-tokens", "9999"], **pipes) as process:
        assert process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_on_a_terminal_it_chats_and_ctrl_c_stops_only_the_reply(talker, command):
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        [*command, "--max-tokens", "9999"],
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        figures, start = [], expected(talker[0], rendered("One"), 3)[1].encode()
        for line in (b"One\n", b"Two\n", b"/new\nThree\n"):
            os.write(keyboard, line)
            said = b""
            while not (found := re.search(rb"> (\w{3})", said)):
                said += process.stdout.read(1) or pytest.fail(process.stderr.read().decode())
            assert found[1] == start or figures
            process.send_signal(signal.SIGINT)
            figures.append(next(filter(re.compile(rb"Tokens").match, process.stderr)))
        os.write(keyboard, b"\x04")
        assert process.wait() == 0
    os.close(keyboard)
    os.close(terminal)
    assert all(b"It was stopped" in line for line in figures)
    prompts, reused = ([int(re.findall(rb"\d+", line)[n]) for line in figures] for n in (0, 1))
    assert prompts[1] > reused[1] > prompts[0]
    assert prompts[2] == prompts[0] + 2


def test_generated_text_cannot_steer_the_terminal(capsys):
    console.write("\x1b]0;a\x07\x9b2J\r\x08\u202e|\t👩\u200d💻\xa0é\n")
    assert capsys.readouterr().out == "\\x1b]0;a\\x07\\x9b2J\\r\\x08\\u202e|\t👩\u200d💻\xa0é\n"


def test_a_split_says_how_to_talk_to_it(talker, tmp_path):
    done = invoke("split", talker[0], "--cut", CUT, "--out", tmp_path / "my stages")
    assert done.stdout.endswith(f"stagecut generate '{tmp_path / 'my stages'}'\n")
