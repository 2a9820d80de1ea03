"""Other programs to compare with, each in an environment of its own."""

import subprocess
import sys
from pathlib import Path


def environment(name: str, *packages: str) -> Path:
    """The folder of its commands. It is made on first use, inside this environment."""
    uv, folder = Path(sys.executable).with_name("uv"), Path(sys.prefix) / "compared" / name
    if not folder.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", folder, *packages], check=True)
    return folder / "bin"
