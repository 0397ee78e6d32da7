"""A sandbox's folder: `kubeconfig`, and `state`, which only its owner can enter."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from gangline.errors import InputError


class Process(msgspec.Struct, frozen=True):
    """A process, known by its id and its start time, since ids are used again."""

    pid: int
    started: float

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(pid, psutil.Process(pid).create_time() - psutil.boot_time())

    def find(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            same = abs(Process.of(self.pid).started - self.started) < 2
            if same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


class Record(msgspec.Struct):
    """What `sandbox.json` says of a sandbox: its size, addresses and processes."""

    binaries: str
    nodes: int = 0
    gpus: int = 0
    server: str = ""
    scheduler: str | None = None
    metrics: str = ""
    dashboard: str | None = None
    ready: bool = False
    processes: dict[str, Process] = {}
    like: str | None = None
    pools: dict[str, tuple[int, int]] = {}
    """The fewest and the most nodes of each pool that grows."""


class Folder:
    """The paths in one sandbox's folder, and the reading and writing of its record."""

    def __init__(self, path: Path | None = None) -> None:
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        self.path = (path or home / "gangline" / "sandbox").expanduser().resolve()
        self.kubeconfig = self.path / "kubeconfig"
        self.state = self.path / "state"
        self.history = self.state / "history"
        self.growable = self.state / "growable.json"
        self._record = self.state / "sandbox.json"

    def create(self, record: Record) -> None:
        """Make the folder. A file in the way is refused, since `remove` would delete it."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.path.lexists(self.kubeconfig):
                raise FileExistsError(0, "", str(self.kubeconfig))
            self.state.mkdir(mode=0o700)
        except FileExistsError as error:
            raise InputError(f"{error.filename} is in the way; choose another --dir") from error
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}; choose another --dir") from error
        self.save(record)

    def load(self) -> Record | None:
        try:
            return msgspec.json.decode(self._record.read_bytes(), type=Record)
        except (OSError, msgspec.DecodeError):
            return None

    def save(self, record: Record) -> None:
        draft = self._record.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(self._record)

    def log(self, name: str) -> Path:
        return self.state / f"{name}.log"

    def last_words(self, name: str) -> str:
        lines = self.log(name).read_text(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else "it left no message"

    def remove(self) -> None:
        self.kubeconfig.unlink(missing_ok=True)
        shutil.rmtree(self.state, ignore_errors=True)


def write_private(path: Path, content: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
