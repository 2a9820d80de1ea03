"""Starts the fork server of a command that needs one, before the command imports the library.

Both take as long to import it, and so do that side by side. A user's script starts nothing here.
"""

import sys
from pathlib import Path

from partitioner.execution.processes import launcher

_ON_MODELS = ("inspect", "plan", "split", "bench", "profile", "train", "federate", "slice", "run")

_program, _command, *_arguments = *sys.argv, "", ""
if Path(_program).name == "stagecut" and _command in _ON_MODELS and "--help" not in _arguments:
    launcher.warm_up()
