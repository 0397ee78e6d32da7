"""A batch script, and the options in its #SBATCH lines."""

import getopt
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from gangline.client.sbatch.options import ALIASES, LONG, OPTIONAL_VALUE, SHORT
from gangline.errors import InputError
from gangline.inputs.text import read_text

_Value = TypeVar("_Value")

# The script travels as one argument of the pods' command, and Linux allows 128 KiB for that.
MAX_BYTES = 100_000
_SUFFIXES = (".sbatch", ".slurm")
_DIRECTIVE = re.compile(r"^#SBATCH(?=\s|-|$)", re.MULTILINE)
_SHORT = "".join(letter + ":" * (f"{name}=" in LONG) for letter, name in SHORT.items())
_OPTIONAL_VALUE = re.compile(f"^(--(?:{'|'.join(OPTIONAL_VALUE.split())}))=.*")


class Directive(NamedTuple):
    """An option's value, and the line that gives it."""

    value: str
    line: int


@dataclass
class Script:
    """A batch script. Of an option that is given twice, the last counts."""

    path: Path
    text: str
    options: dict[str, Directive] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What its submitter should be told."""

    def value(self, option: str) -> str:
        return self.options[option].value if option in self.options else ""

    def parse(self, option: str, parser: Callable[[str], _Value]) -> _Value | None:
        try:
            return parser(self.value(option)) if option in self.options else None
        except InputError as error:
            raise self.error(option, str(error)) from error

    def error(self, option: str, problem: str) -> InputError:
        return InputError(f"{self.path}:{self.options[option].line}: --{option}: {problem}")

    def note(self, line: int, text: str) -> None:
        self.notes.append(f"{self.path}:{line}: {text}")

    def commands(self) -> Iterator[tuple[int, str]]:
        """Each line that is no comment, joined with those that continue it, and its number."""
        number = 1
        for line in re.split(r"(?<!\\)\n", self.text):
            if line.strip() and not line.lstrip().startswith("#"):
                yield number, line.replace("\\\n", " ").strip()
            number += 1 + line.count("\n")


def is_script(word: str) -> bool:
    """Whether a command's first word is named as a batch script, or is a file with #SBATCH."""
    path = Path(word)
    with suppress(OSError, ValueError):
        if path.is_file():
            # It is read as bytes, so that `read_script` is the one to report a bad encoding.
            with path.open("rb") as file:
                if _DIRECTIVE.search(file.read(MAX_BYTES).decode("latin-1")):
                    return True
        elif " " in word:
            return False
    return path.suffix.lower() in _SUFFIXES


def read_script(path: Path) -> Script:
    script = Script(path, read_text(path))
    if len(script.text.encode()) > MAX_BYTES:
        raise InputError(f"{path}: it is over {MAX_BYTES // 1000} kB; move a part of it to --code")
    if "\0" in script.text:
        raise InputError(f"{path}: this is not a text file")
    if not (first := next(script.commands(), None)):
        raise InputError(f"{path}: there is no command in it")
    for number, line in enumerate(script.text.split("\n"), 1):
        if not _DIRECTIVE.match(line.lstrip()):
            continue
        if number > first[0]:
            script.note(number, "As in Slurm, #SBATCH lines after the first command are ignored.")
            break
        if line[0] != "#":
            script.note(number, "As in Slurm, an indented #SBATCH line is ignored.")
            continue
        try:
            for name, value in _options(line.removeprefix("#SBATCH")):
                script.options[name] = Directive(value, number)
        except (getopt.GetoptError, ValueError) as error:
            raise InputError(f"{path}:{number}: {error}; correct it or remove it") from error
    return script


def _options(text: str) -> Iterator[tuple[str, str]]:
    words = [_OPTIONAL_VALUE.sub(r"\1", word) for word in shlex.split(text, comments=True)]
    found, rest = getopt.getopt(words, _SHORT, LONG)
    if rest and rest[0].lower() in ("hetjob", "packjob"):
        raise ValueError("hetjob asks for nodes of different sizes, and a script's pods are alike")
    if rest:
        raise ValueError(f"{rest[0]!r} is not an option, and no option takes it as its value")
    for flag, value in found:
        name = flag[2:] if flag.startswith("--") else SHORT[flag[1]]
        yield ALIASES.get(name, name), value
