from itertools import combinations

import pytest

from partitioner.execution.schedule import RUN_AHEAD, SCHEDULES, dry_run, most_in_flight, put_off
from tests.support.models import refusal


def edges(stages):
    forward = list(combinations(range(stages), 2))
    return forward, [(sink, source) for source, sink in forward]


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_do_all_work_once_and_never_deadlock_even_with_every_skip(name):
    for stages in range(1, 6):
        for count in range(10):
            schedule = SCHEDULES[name](stages, count)
            dry_run(schedule, *edges(stages), capacity=stages + RUN_AHEAD)
            assert {len(set(order)) for order in schedule} == {2 * count}


def test_1f1b_holds_fewer_activations():
    assert " ".join(map(str, SCHEDULES["1f1b"](2, 5)[0])) == "F1 F2 F3 F4 B1 F5 B2 B3 B4 B5"
    assert [most_in_flight(order) for order in SCHEDULES["1f1b"](3, 8)] == [5, 4, 1]
    assert [most_in_flight(order) for order in SCHEDULES["gpipe"](3, 8)] == [8, 8, 8]


def test_a_stage_puts_off_no_more_micro_batches_than_the_first_holds():
    assert [list(put_off(1, count)) for count in (0, 2, 8)] == [[], [0, 1], [4, 5, 6, 7]]
    assert len(put_off(2, 8)) == most_in_flight(SCHEDULES["1f1b"](3, 8)[0])


def test_a_deadlock_is_found_and_marked():
    eager_first, patient_second = SCHEDULES["1f1b"](1, 2)[0], SCHEDULES["gpipe"](2, 2)[1]
    detail = refusal(dry_run, [eager_first, patient_second], *edges(2), capacity=3).detail
    assert "stage 1: F1 [B1] F2 B2\nstage 2: F1 [F2] B1 B2" in detail
