"""A script: `ray start --block`, which dies with its parent, as Ray's processes do with it."""

import contextlib
import ctypes
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def adjust(parameters: Any, is_head: bool) -> None:
    """Ray calls this before it starts anything."""
    # No flag turns off this server, which takes a fixed port and a process.
    parameters.ray_client_server_port = None
    if is_head:
        threading.Thread(target=_list_nodes, args=[Path(parameters.temp_dir)], daemon=True).start()


def _list_nodes(folder: Path) -> None:
    """Tells the worker which nodes are alive, so that it need not load Ray."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    while not (started := folder / "ray_current_cluster").exists() or not started.read_text():
        time.sleep(0.1)
    client = GcsClient(address=started.read_text())
    while True:
        with contextlib.suppress(Exception):  # the worker notices when the list grows old
            nodes = client.get_all_node_info(timeout=5).values()
            alive = [node.node_name for node in nodes if node.state == node.ALIVE]
            (folder / "nodes.new").write_text(json.dumps(alive))
            (folder / "nodes.new").replace(folder / "nodes.json")
        time.sleep(0.5)


def main(parent: int, arguments: list[str]) -> None:
    system = ctypes.CDLL(None)
    system.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    # Orphans stay below this process, where its parent finds them.
    system.prctl(_SET_CHILD_SUBREAPER, 1)
    if os.getppid() != parent:
        return
    from ray.scripts.scripts import start

    os.environ["RAY_START_HOOK"] = "__main__.adjust"
    start(["--block", *arguments])


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
