"""Sizes, switches, enumerations and structs, as labels, annotations and fields spell them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar

import msgspec

from gangline.data import without_nulls
from gangline.dialects.core import keys
from gangline.errors import InputError
from gangline.model.facts import MAX_GANG_PODS


def parse_size(text: str, key: str = keys.MIN_PODS) -> int:
    number = text.strip()
    if not number.isascii() or not number.isdecimal() or len(number) > 20 or int(number) < 1:
        raise InputError(f"{key} is {text!r}; give a whole number from 1 up", value=text)
    return checked_size(int(number))


def checked_size(pods: int) -> int:
    if pods < 0:
        raise InputError("a number of pods cannot be negative", value=pods)
    if pods > MAX_GANG_PODS:
        raise InputError(
            f"a gang of {pods:,} pods is over the limit of {MAX_GANG_PODS:,}; ask for fewer",
            value=pods,
        )
    return pods


_Choice = TypeVar("_Choice", bound=StrEnum)

_Meaning = TypeVar("_Meaning")
_Form = TypeVar("_Form")


def read_as(data: object, form: type[_Form], context: str = "") -> _Form:
    """Plain data in this form, with null fields as absent. `context` begins any InputError."""
    try:
        return msgspec.convert(without_nulls(data), form)
    except msgspec.ValidationError as error:
        raise InputError(context + str(error).replace("`", "")) from error


def one_of(meanings: Mapping[str, _Meaning], text: str) -> _Meaning:
    if text not in meanings:
        raise InputError(f"{text!r} must be one of {', '.join(filter(None, meanings))}", value=text)
    return meanings[text]


def choose(choices: type[_Choice], text: str) -> _Choice:
    return one_of({each.value: each for each in choices}, text)


def is_on(notes: Mapping[str, str], key: str) -> bool:
    if (word := notes.get(key, "false").strip().lower()) not in ("true", "false"):
        raise InputError(f'{key} is {notes[key]!r}; write "true" or "false"', value=notes[key])
    return word == "true"
