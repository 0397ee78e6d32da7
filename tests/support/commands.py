"""Running the real command, and waiting for things to come true."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

GANGLINE = [sys.executable, "-m", "gangline"]


def gangline(*arguments, **options):
    command = [*GANGLINE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


@contextmanager
def running_beside(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def gangline_json(*arguments):
    result = gangline(*arguments, "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def one_line_error(result, code=2):
    assert result.returncode == code, result.stderr
    (line,) = result.stderr.splitlines()
    return line


def eventually(check, seconds=60, pause=0.05):
    """Returns the first true value. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(pause)
    return value
