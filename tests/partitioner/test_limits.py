import shutil

import pytest

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.wording import byte_size


@pytest.mark.parametrize(
    ("count", "text"), [(1, "1 byte"), (1536, "1.5 KiB"), (64 * 1024**3, "64 GiB")]
)
def test_sizes_are_said_in_binary_units(count, text):
    assert byte_size(count) == text


def test_the_size_of_a_model_is_a_setting(monkeypatch):
    monkeypatch.delenv(limits.SIZE_SETTING, raising=False)
    assert limits.most_model_bytes() == 64 * limits.GIB
    monkeypatch.setenv(limits.SIZE_SETTING, "0.5")
    limits.check_model_size("half", limits.GIB // 2)
    with pytest.raises(StagecutError, match=r"'whole' has 1 GiB, and the limit is 512 MiB"):
        limits.check_model_size("whole", limits.GIB)


@pytest.mark.parametrize("text", ["64GB", "0", "-1", "inf", "nan"])
def test_a_size_setting_that_is_no_size_is_named(monkeypatch, text):
    monkeypatch.setenv(limits.SIZE_SETTING, text)
    with pytest.raises(StagecutError, match=limits.SIZE_SETTING):
        limits.most_model_bytes()


def test_space_is_checked_for_a_folder_that_is_yet_to_be_made(tmp_path):
    limits.require_space(tmp_path / "new" / "folder", 1, "Writing")
    with pytest.raises(StagecutError, match=r"Writing takes .* and the disk has .* free"):
        limits.require_space(tmp_path / "new", 2 * shutil.disk_usage(tmp_path).total, "Writing")
