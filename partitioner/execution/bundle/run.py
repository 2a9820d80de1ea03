"""Runs the stages in this folder, one after another. Stagecut is not needed.

    pip install -r requirements.txt
    python run.py INPUTS.npz outputs.npz
    python run.py PICTURE|FOLDER|CSV|TXT [outputs.npz] [--top N]
    python run.py --prompt TEXT    (a language model; without a prompt, it chats)

To run stage 2 on another computer, which needs no other stage's files:

    python run.py --serve 2 --host 0.0.0.0 --token SECRET                      (there)
    python run.py INPUTS.npz outputs.npz --remote 2=http://THERE:8102 --token SECRET

manifest.json lists the tensors that each stage takes and gives, in order.
"""

import importlib
import json
import sys
import types
import zlib
from pathlib import Path

_FOLDER = Path(__file__).absolute().parent
# The folder gets a name of its own, so a program can import several bundles, from anywhere.
_PACKAGE = f"stagecut_bundle_{zlib.crc32(bytes(_FOLDER))}"
sys.modules.setdefault(_PACKAGE, types.ModuleType(_PACKAGE)).__path__ = [str(_FOLDER)]


def _offer(name: str) -> types.ModuleType:
    """Import a module of the runtime, and give its names to programs that import this file."""
    module = importlib.import_module(f"{_PACKAGE}.stagecut_runtime.{name}")
    globals().update({key: value for key, value in vars(module).items() if key[0] != "_"})
    return module


if __name__ == "__main__":
    _offer("cli").main(Path(__file__))
else:
    for _name in ("arrays", "files", "inputs", "pipeline"):
        _offer(_name)
    _stages = json.loads((_FOLDER / "manifest.json").read_bytes())["stages"]
    ENGINES = {stage["engine"]: _offer(f"engines.{stage['engine']}").Engine for stage in _stages}
