import os
import signal
import subprocess

import psutil

from tests.support.commands import GANGLINE, eventually, gangline, one_line_error

FOUR = os.environ | {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}


def test_each_worker_gets_its_gpus_and_its_index():
    script = "echo $GANGLINE_WORKER/$GANGLINE_WORKERS $CUDA_VISIBLE_DEVICES"
    result = gangline("workers", "--gpus-per-worker=2", "--", "sh", "-c", script, env=FOUR)
    assert (result.returncode, sorted(result.stdout.splitlines())) == (0, ["0/2 4,5", "1/2 6,7"])


def test_a_failure_stops_the_rest_and_their_children_even_if_they_ignore_it(tmp_path):
    script = """
        if [ $GANGLINE_WORKER = 0 ]; then trap '' TERM; sleep 999 & echo $! > pid; wait; fi
        until [ -s pid ]; do sleep 0.05; done; exit 3
    """
    flags = "--workers-per-gpu=0.5", "--grace=0.2"
    result = gangline("workers", *flags, "sh", "-c", script, env=FOUR, cwd=tmp_path)
    assert one_line_error(result, 1) == "gangline: worker 1 failed with status 3"
    child = int((tmp_path / "pid").read_text())
    eventually(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie")


def test_a_stop_signal_reaches_all_and_each_has_time_to_save(tmp_path):
    script = """
        trap 'sleep 0.$GANGLINE_WORKER; touch saved$GANGLINE_WORKER; exit 143' TERM
        touch up$GANGLINE_WORKER; while true; do sleep 0.05; done
    """
    command = [*GANGLINE, "workers", "--grace=0", "sh", "-c", 'sh -c "$0"; echo wrapped', script]
    with subprocess.Popen(command, env=FOUR, cwd=tmp_path) as process:
        eventually(lambda: len([*tmp_path.glob("up*")]) == 4)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, len([*tmp_path.glob("saved*")])) == (1, 4)


def test_mistakes_start_nothing():
    assert "cannot run nothing" in one_line_error(gangline("workers", "nothing", env=FOUR))
    result = gangline("workers", "--gpus-per-worker=8", "echo", "ran", env=FOUR)
    assert ("needs 8" in one_line_error(result), result.stdout) == (True, "")
