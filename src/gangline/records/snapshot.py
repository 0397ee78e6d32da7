"""All that scheduling needs of a cluster at one moment. Facts hold no command or variable."""

from pathlib import Path

from msgspec import Struct

from gangline.errors import InputError
from gangline.inputs.text import read_text
from gangline.model.memory import Memory
from gangline.model.predictions import Accuracy
from gangline.model.quantity import name_accelerators
from gangline.records import codec
from gangline.records.settings import Settings
from gangline.records.state import Present, State
from gangline.records.validity import check, is_moment

FORMAT, VERSION = "gangline-snapshot", 1


class Snapshot(Struct, frozen=True):
    """A cluster's records at one time, with its scheduler's settings and memory."""

    at: float
    records: list[Present]
    settings: Settings = Settings()
    memory: Memory | None = None
    foreign: bool = False
    """Whether another scheduler is in charge, so that any answer is only Gangline's reading."""


class Stored(Struct):
    """A snapshot or a line of history as a file has it, with its records not yet decoded."""

    at: float
    records: list[codec.Encoded] = []
    settings: Settings = Settings()
    memory: Memory | None = None
    foreign: bool = False
    accuracy: Accuracy | None = None
    """In a line of history: the score of the start estimates, if that has changed."""

    def __post_init__(self) -> None:
        if not is_moment(self.at):
            raise InputError("it is damaged: its time is impossible")
        for part in (self.memory, self.accuracy, self.settings.policy, *self.settings.growable):
            check(part)

    def snapshot(self) -> Snapshot:
        name_accelerators(self.settings.accelerators)
        records = list(State(codec.decode_records(self.records)))
        return Snapshot(self.at, records, self.settings, self.memory, self.foreign)


def encode_snapshot(snapshot: Snapshot) -> bytes:
    """A snapshot as JSON, one record to a line so that it can be read before it is shared."""
    head = codec.encode({"format": FORMAT, "version": VERSION} | heading(snapshot))
    lines = b",\n".join(map(codec.encode, codec.labelled(snapshot.records)))
    return head[:-1] + b',"records":[\n' + lines + b"\n]}\n"


def heading(snapshot: Snapshot) -> dict[str, object]:
    return {name: getattr(snapshot, name) for name in ("at", "foreign", "settings", "memory")}


def read_snapshot(path: Path) -> Snapshot:
    text = read_text(path)
    try:
        codec.check_format(text, FORMAT, VERSION)
        codec.check_size(text)
        return codec.decode(text, Stored).snapshot()
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
