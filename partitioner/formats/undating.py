"""Makes a .keras file depend on its model alone, so the cache knows it when it is saved again."""

import json
import shutil
import zipfile
from pathlib import Path

# Above it, the cache goes by the file and not by its content.
_MOST_BYTES = 512 * 1024**2


def remove_dates(path: Path) -> None:
    if path.stat().st_size > _MOST_BYTES:
        return
    aside = path.with_suffix(".undated")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(aside, "w") as new:
        for name in old.namelist():
            with old.open(name) as read, new.open(zipfile.ZipInfo(name), "w") as written:
                if name == "metadata.json":
                    written.write(json.dumps({**json.load(read), "date_saved": ""}).encode())
                else:
                    shutil.copyfileobj(read, written)
    aside.replace(path)
