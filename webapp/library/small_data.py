"""A small data set is read within its request, which is quicker than waking a worker."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from django.conf import settings

from partitioner.data.file import DataFile, given_options
from partitioner.data.reading import read_file
from partitioner.data.table import Needs, Table
from partitioner.progress import Progress

MOST_BYTES = 1_000_000


def survey(path: Path, name: str, options: Mapping[str, Any], needs: Needs | None = None) -> Table:
    file = DataFile(path, name=name, **given_options(options))
    needs = replace(needs or Needs(), group_column=options.get("client_column"))
    with tempfile.TemporaryDirectory(dir=settings.FILE_UPLOAD_TEMP_DIR) as folder:
        return read_file(file, Path(folder), needs, Progress())
