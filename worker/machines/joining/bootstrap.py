"""What the join line executes. It must be valid in any Python 3, so that it can name the right one.

The gate adds a call of `start` to this text.
"""

import argparse
import importlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

_UNITS = {"mb": 1e6, "gb": 1e9, "mib": 2**20, "gib": 2**30}
_PACKAGE = "stagecut_joining"


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([mg]i?b)", text.lower())
    if not found:
        raise argparse.ArgumentTypeError("give a size such as 3.5GB or 900MiB")
    return int(float(found.group(1)) * _UNITS[found.group(2)])


def _options(folder_name: str) -> argparse.Namespace:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    parser = argparse.ArgumentParser(
        "LINE", description="Let Stagecut run stages on this computer."
    )
    parser.add_argument("--memory", type=_size, metavar="SIZE", help="use at most, such as 3.5GB")
    parser.add_argument("--tensorflow", action="store_true", help="install TensorFlow too")
    parser.add_argument(
        "--folder",
        type=Path,
        default=data / "stagecut-machine" / folder_name,
        help="for packages and stage files (%(default)s)",
    )
    return parser.parse_args()


def _obstacle(python: str) -> str:
    own = ".".join(map(str, sys.version_info[:2]))
    if not sys.platform.startswith("linux"):
        return "Only Linux computers can join. Run the line in a Linux virtual machine."
    if own != python:
        return (
            "This is Python " + own + ", and Ray needs the dashboard's, " + python + ". Install "
            "that, and put python" + python + " in place of python3 in the line."
        )
    return ""


def start(connection: Any, order: "dict[str, Any]", files: "dict[str, str]") -> None:
    sys.excepthook = sys.__excepthook__
    _, fingerprint, secret = os.environ["STAGECUT_JOIN"].split("/")
    options = _options(order["name"] + "-" + fingerprint[:8])
    problem = _obstacle(order["python"])
    if problem:
        report = json.dumps({"problem": problem, "is_leaving": True})
        connection.request("POST", "/report", report, {"Authorization": "Bearer " + secret})
        connection.getresponse()
        sys.exit(problem)
    connection.close()
    import fcntl

    folder = options.folder = options.folder.expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Open until this process ends, however it does.
        fcntl.flock(os.open(folder / "lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        (folder / "script" / _PACKAGE).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / "script" / _PACKAGE / name).write_text(text, "utf-8")
    except BlockingIOError:
        sys.exit("A join line runs here already, in " + str(folder) + ". Stop that one first.")
    except OSError as error:
        sys.exit(str(error) + ". Add --folder DIR to the line, to use another folder.")
    sys.path.insert(0, str(folder / "script"))
    importlib.import_module(_PACKAGE + ".member").run(order, options)
