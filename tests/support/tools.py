"""Programs from conda-forge that only tests need, installed once beside the sandbox's."""

import fcntl
import shutil
import subprocess
import sys
from hashlib import sha256

from gangline.sandbox.binaries import cache_folder

HELM = "kubernetes-helm 4.*"


def installed(*packages):
    """Returns the folder that has their `bin`."""
    prefix = cache_folder() / f"tools-{sha256(repr(packages).encode()).hexdigest()[:8]}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            command = [sys.executable, "-m", "gangline.sandbox.binaries", prefix, *packages]
            said = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.strip()
            assert said == "done", f"cannot install {packages}: {said}"
            (prefix / "installed").touch()
    return prefix
