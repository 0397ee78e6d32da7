"""What a check reports."""

from enum import StrEnum
from typing import NamedTuple

from gangline.errors import GanglineError


class Level(StrEnum):
    """How serious a finding is. Only a problem makes `doctor` exit 1."""

    OK = "ok"
    NOTE = "note"
    PROBLEM = "problem"


class Verdict(NamedTuple):
    """A finding, before it is given its check's topic."""

    level: Level
    message: str


class Unchecked(GanglineError):
    """Why a check cannot be made."""


def ok(message: str) -> Verdict:
    return Verdict(Level.OK, message)


def note(message: str) -> Verdict:
    return Verdict(Level.NOTE, message)


def problem(message: str) -> Verdict:
    return Verdict(Level.PROBLEM, message)
