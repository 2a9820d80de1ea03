"""A number out of range is refused in plain words, whichever check meets it first."""

import pytest

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"memory_limit": 0}, "`memory_limit` of 't' must be above 0. For no limit, give none."),
        ({"memory_limit": -1}, "`memory_limit` must be 0 or more."),
        ({"memory_limit": 10**30}, "`memory_limit` is too large."),
        ({"threads": 1.5}, "`threads` must be a whole number."),
        ({"slowdown": "slow"}, "`slowdown` must be a number."),
        (
            {"bandwidth_mbps": 0},
            "`bandwidth_mbps` of 't' must be a number from 0.001 to 10,000,000.",
        ),
    ],
)
def test_a_targets_range_is_plain(api, setting, said):
    assert api.post("targets/", name="t", target="tf", **setting).json()["detail"] == said
