from types import SimpleNamespace

from partitioner.execution.processes.clock import now
from partitioner.plan.machine import Machine
from partitioner.training import emulation
from partitioner.training.emulation import Device, Lane
from partitioner.training.job import TrainingJob
from tests.partitioner.runtime.test_channel import channel


def test_a_message_that_is_taken_late_was_still_carried_in_the_first_gap_that_held_it():
    lane = Lane()
    assert lane.carry(10, 2) == (10, 12)
    assert lane.carry(0, 6) == (0, 6)
    assert lane.carry(1, 5) == (12, 17)
    assert lane.carry(1, 4) == (6, 10)


def test_a_slow_device_stretches_its_work_but_not_the_tracing():
    device = Device(0, Machine(slowdown=5), waits=True)
    device.slow_down(now() - 3600, "forward")
    started = now() - 0.01
    device.slow_down(started, "forward")
    assert now() - started > 0.049


def test_a_sender_never_sleeps_and_a_receiver_sleeps_for_both_links(monkeypatch):
    slept = []
    monkeypatch.setattr(emulation, "now", lambda: 100.0)
    monkeypatch.setattr(emulation, "sleep_until", slept.append)
    sender = Device(0, Machine(bandwidth_mbps=8, latency_ms=500), waits=True)
    receiver = Device(1, Machine(bandwidth_mbps=16, latency_ms=250), waits=True)
    dues = [sender.dispatch(10**6), sender.dispatch(10**6)]
    assert (dues, slept) == ([101.5, 102.5], [])
    for due in dues:
        receiver.await_delivery(due, 10**6)
    with receiver.at_full_speed():
        receiver.await_delivery(200.0, 10**6)
    assert slept == [102.25, 103.25]


def test_a_link_for_very_many_micro_batches_never_keeps_its_receiver_from_freeing_a_slot():
    job = SimpleNamespace(stages=[0, 1], micro_batches=4096, is_emulated=True)
    sender, receiver = channel(TrainingJob.capacity.fget(job))
    receiver._socket.settimeout(5)
    for number in range(job.micro_batches):
        sender.send(number)
        assert receiver.receive()[0] == number
        receiver.release()
