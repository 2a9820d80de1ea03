"""Settings for tests that use Django in their own process. They never touch a user's data."""

import atexit
import os
import shutil
import tempfile

os.environ["STAGECUT_DATA_DIR"] = _folder = tempfile.mkdtemp(prefix="stagecut-tests-")
os.environ["STAGECUT_CACHE_DIR"] = f"{_folder}/cache"
atexit.register(shutil.rmtree, _folder, ignore_errors=True)

from webapp.settings import *  # noqa: E402, F403
