"""The Kubernetes programs: from a folder the user names, or installed once from conda-forge."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from gangline.errors import GanglineError, InputError

FOLDER_VARIABLE = "GANGLINE_BIN_DIR"
VERSION_VARIABLE = "GANGLINE_KUBERNETES_VERSION"

_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
_DEFAULT_VERSION = "1.34"
_INSTALL_SECONDS = 900
_SOLVE_SECONDS = 120


def find_binaries(folder: Path | None = None) -> Path:
    """The folder that holds the programs. If none is named, they are installed as needed."""
    if not folder and (named := os.environ.get(FOLDER_VARIABLE)):
        folder = Path(named)
    if folder:
        if missing := _missing(folder):
            raise InputError(f"{folder} lacks {', '.join(missing)}; name a folder that has them")
        return folder.resolve()
    version = os.environ.get(VERSION_VARIABLE) or _DEFAULT_VERSION
    if not re.fullmatch(r"1\.[0-9]+", version):
        raise InputError(f"{VERSION_VARIABLE} is {version!r}; give a minor version, such as 1.30")
    cache = cache_folder()
    prefix = cache / f"kubernetes-{version}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (prefix / "installed").exists() or _missing(prefix / "bin"):
                _install(prefix, version)
    except OSError as error:
        raise _unavailable(f"{error.filename or cache}: {error.strerror}") from error
    return prefix / "bin"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gangline"


def _missing(folder: Path) -> list[str]:
    return [name for name in _PROGRAMS if not shutil.which(name, path=folder)]


def _install(prefix: Path, version: str) -> None:
    print(f"Installing Kubernetes {version} and etcd into {prefix}, once.", file=sys.stderr)
    packages = f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd >=3.4.16"
    shutil.rmtree(prefix, ignore_errors=True)
    # py-rattler can crash after doing its work, so it gets a process, and its work is checked.
    try:
        result = subprocess.run(
            [sys.executable, "-P", "-m", __name__, prefix, *packages],
            stdout=subprocess.PIPE,
            text=True,
            timeout=_INSTALL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _unavailable("the download took too long") from None
    if result.stdout.strip() != "done" or _missing(prefix / "bin"):
        raise _unavailable(" ".join(result.stdout.split())[:300] or "the installer crashed")
    for check in (["etcd", "--version"], ["kube-apiserver", "--version"]):
        if subprocess.run([prefix / "bin" / check[0], check[1]], capture_output=True).returncode:
            raise _unavailable(f"{check[0]} does not run on this machine")
    (prefix / "installed").touch()


def _unavailable(cause: str) -> GanglineError:
    return GanglineError(
        f"cannot install the Kubernetes programs ({cause}); "
        f"put {', '.join(_PROGRAMS)} in a folder and pass --bin-dir"
    )


async def _download(prefix: Path, specs: Sequence[str]) -> None:
    import rattler

    downloads = prefix / "downloads"
    async with asyncio.timeout(_SOLVE_SECONDS):
        packages = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    await rattler.install(packages, prefix, cache_dir=downloads, show_progress=True)
    shutil.rmtree(downloads, ignore_errors=True)


if __name__ == "__main__":
    try:
        asyncio.run(_download(Path(sys.argv[1]), sys.argv[2:]))
        print("done", flush=True)
    except (Exception, KeyboardInterrupt) as failure:
        print(str(failure) or "conda-forge does not answer", flush=True)
    os._exit(0)
