"""The two versions that a ratio compares: this checkout, and a released commit from its history."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench.results import Result

BASELINE = "3fc1741"


class Usage(NamedTuple):
    """What one finished command took."""

    seconds: float
    cpu: float
    """In seconds, with that of the processes that it started."""
    megabytes: float
    output: bytes


class Version(NamedTuple):
    root: Path

    @property
    def env(self):
        """An environment in which `gangline` and `bench` are this version's."""
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, (self.root / "src", self.root)))
        }

    def python(self, *arguments):
        """Run Python to its end. `-P` keeps the working folder's `bench` off the path."""
        with tempfile.TemporaryFile() as output:
            command = [sys.executable, "-P", *map(str, arguments)]
            began = os.times().elapsed
            process = subprocess.Popen(command, env=self.env, stdout=output)
            _, status, used = os.wait4(process.pid, 0)
            seconds = os.times().elapsed - began
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            output.seek(0)
            return Usage(
                seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, output.read()
            )

    def gangline(self, *arguments):
        return self.python("-m", "gangline", *arguments)


CURRENT = Version(Path(__file__).parents[1])


@cache
def baseline():
    """The released commit, unpacked and compiled in a folder that goes when the benchmarks end."""
    root = Path(tempfile.mkdtemp(prefix="gangline-baseline-"))
    atexit.register(shutil.rmtree, root)
    archive = root / "source.tar"
    subprocess.run(
        ["git", "archive", f"--output={archive}", BASELINE], cwd=CURRENT.root, check=True
    )
    shutil.unpack_archive(archive, root)
    version = Version(root)
    version.python("-m", "compileall", "-q", root / "src")
    return version


def ratio(work, ours, theirs, unit, most):
    """A row for a cost that may be `most` times the baseline's."""
    measured = f"{ours:.3g} {unit} against {theirs:.3g} {unit} at {BASELINE}: {ours / theirs:.2f}x"
    return Result(work, measured, f"at most {most:.2f}x", ours <= most * theirs)
