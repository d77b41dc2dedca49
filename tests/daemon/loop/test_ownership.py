"""The epoch and the motion ID, with two clients of one lock-step simulation."""

import copy

import pytest

from thigmo.daemon.client import Client, DaemonError
from thigmo.tools.commissioning.jog_client import JogClient


@pytest.fixture
def job(lockstep_client):
    return lockstep_client


@pytest.fixture
def operator(lockstep_client):
    transport = copy.copy(lockstep_client.transport)
    transport.client_id = b"operator"
    return Client(transport=transport)


def start_long_move(client):
    client.move(y_mm=30, speed_mm_s=0.5)


def assert_cancelled(*actions):
    for action in actions:
        with pytest.raises(DaemonError, match="stale_epoch"):
            action()


def test_retract_during_move_cancels_job_and_can_be_repeated(job, operator):
    start_long_move(job)
    operator.retract(distance_mm=0.5)
    assert_cancelled(job.wait, job.follow, job.velocity, job.retract, lambda: start_long_move(job))
    for _ in range(2):
        operator.retract(distance_mm=0.5)
        assert operator.wait(60)["outcome"] == "retracted"
    assert_cancelled(job.retract)
    job.reset()
    start_long_move(job)


def test_retract_between_two_moves_cancels_job(job, operator):
    job.move(r_deg=1)
    job.wait(60)
    operator.retract(distance_mm=0.5)
    operator.wait(60)
    assert_cancelled(lambda: job.move(r_deg=0))


def test_retract_cancels_calibration_jog(job, operator):
    jog_client = JogClient(job)
    goal = jog_client.pose
    operator.retract(distance_mm=0.5)
    operator.wait(60)
    assert_cancelled(lambda: jog_client.step(jog_client.compute_velocity_to(goal)))


def test_own_retract_and_alternating_moves_cancel_nothing(job, operator):
    for client, r_deg in ((job, 1), (operator, 2), (job, 0)):
        client.move(r_deg=r_deg)
        assert client.wait(60)["outcome"] == "arrived"
    start_long_move(job)
    job.retract(distance_mm=0.5)
    assert job.wait(60)["outcome"] == "retracted"
    start_long_move(operator)


def test_wait_does_not_report_another_clients_outcome(job, operator):
    job.move(r_deg=1)
    operator.wait(60)
    operator.move(r_deg=0)
    assert_cancelled(lambda: job.wait(60))


def test_another_clients_move_cancels_job_block_and_is_not_stopped(job, operator):
    def run_job():
        with job.stopping_on_exit():
            job.move(r_deg=1)
            job.wait(60)
            start_long_move(operator)
            job.move(r_deg=0)

    assert_cancelled(run_job)
    assert operator.status()["state"] == "moving"


def test_exception_in_job_block_stops_arm(job):
    def run_job():
        with job.stopping_on_exit():
            start_long_move(job)
            raise KeyError("a bug in the script")

    with pytest.raises(KeyError):
        run_job()
    assert job.status()["state"] == "idle"
    assert job.status()["outcome"] == "stopped"


def test_busy_error_in_job_block_does_not_stop_another_clients_motion(job, operator):
    start_long_move(operator)
    with pytest.raises(DaemonError, match="busy"), job.stopping_on_exit():
        job.move(r_deg=1)
    assert operator.status()["state"] == "moving"
