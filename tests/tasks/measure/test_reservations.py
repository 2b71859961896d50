import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from opbench_tasks.base.deadline import DeadlineReached, until
from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure import reservations
from opbench_tasks.measure.timing import Timing

HOLDER = """
import sys, time
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.timing import Timing
with reserve(Timing(lock_folder=sys.argv[1])):
    print("seated", flush=True)
    time.sleep(600)
"""


def is_free(timing):
    try:
        with until(datetime.now(UTC) + timedelta(seconds=1.5)), reservations.reserve(timing):
            return True
    except DeadlineReached:
        return False


def test_a_seat_is_held_against_other_processes_until_its_holder_dies(tmp_path):
    timing = Timing(lock_folder=str(tmp_path / "locks"))
    command = [sys.executable, "-c", HOLDER, timing.lock_folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"seated\n"
            assert not is_free(timing)
        finally:
            holder.kill()
    assert is_free(timing)


def test_reservations_of_other_cores_do_not_wait_and_children_stay_on_their_own(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(reservations, "physical_core", int)
    first, *_, last = allowed = sorted(os.sched_getaffinity(0))
    one, other = (Timing(lock_folder=str(tmp_path), cores=(core,)) for core in (first, last))
    with reservations.reserve(one):
        assert subprocess.check_output(["nproc"], env={}) == b"1\n"
        os.sched_setaffinity(0, allowed)  # As another process has it.
        assert (is_free(other), is_free(one)) == (True, False)
    assert sorted(os.sched_getaffinity(0)) == allowed


def test_a_lock_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(WorkError, match=r"set timing\.lock_folder.*Not a directory"):
        is_free(Timing(lock_folder=str(tmp_path / "file/locks")))
