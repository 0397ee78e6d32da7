"""Private. YAML and JSON text, read as kubectl reads it and within limits.

A tree of PyYAML's nodes takes 40 times the text's size. So the text is first put on a tape, with
two flat entries for each key and value, and an object's data is built only when it is asked for.
"""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeAlias

import yaml
from yaml import (
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from gangline.errors import InputError

MAX_DEPTH = 100
MAX_OBJECTS = 250_000
"""How many documents, and items of a document's `items`, a file may have."""
MAX_VALUES = 1_000_000
"""How many keys and values one of those may have. Kubernetes cannot store so many."""
MAX_EXPANSION = 200_000
"""How many values aliases may add to a file."""
MAX_TAG_DIRECTIVES = 1000
"""The parser compares each `%TAG` line with all those before it."""
_CHARACTERS_PER_VALUE = 1000
_TAG_DIRECTIVE = re.compile("%TAG(?<![^\n\r\x85\u2028\u2029]%TAG)")

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def _spellings(*words: str) -> set[str]:
    return {spelling for word in words for spelling in (word, word.title(), word.upper())}


# kubectl reads YAML 1.1 booleans and Go's numbers, and leaves dates and times as text.
_CONSTANTS: dict[str, bool | None] = {
    **dict.fromkeys(_spellings("y", "yes", "true", "on"), True),
    **dict.fromkeys(_spellings("n", "no", "false", "off"), False),
    **dict.fromkeys(_spellings("", "~", "null")),
}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]{1,16}|0o?[0-7]{1,22}|0b[01]{1,64}|[0-9]{1,19})", re.I)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True, slots=True)
class _Scalar:
    """A scalar that is more than its text: a constant, a number, a `|` block or the merge key."""

    text: str
    value: object
    is_block: bool = False


@dataclass(frozen=True, slots=True)
class _Collection:
    """A mapping or a list. Its keys and values follow it on the tape."""

    is_mapping: bool
    size: int
    """How many tokens it takes, with this one."""


_Token: TypeAlias = str | _Scalar | _Collection
_MERGE = _Scalar("<<", "<<")
_OPEN_MAPPING, _OPEN_LIST = _Collection(True, 0), _Collection(False, 0)


class _Tape:
    """A text's keys and values in order, with aliases written out, and the line of each."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens: list[_Token] = []
        self.lines = array("I")
        """Counted from 0, as the parser does."""

    def error(self, index: int, problem: str) -> InputError:
        return InputError(f"{self.source}:{self.lines[index] + 1}: {problem}")

    def end(self, index: int) -> int:
        token = self.tokens[index]
        return index + (token.size if isinstance(token, _Collection) else 1)

    def children(self, index: int) -> Iterator[int]:
        """A list's items, or a mapping's keys and values in turn."""
        child, end = index + 1, self.end(index)
        while child < end:
            yield child
            child = self.end(child)

    def build(self, index: int, skipping: tuple[str, ...] = ()) -> Any:
        """The plain data at `index`, without null fields, as the API server drops them."""
        tokens = self.tokens
        token = tokens[index]
        if not isinstance(token, _Collection):
            return token if isinstance(token, str) else token.value
        if not token.is_mapping:
            return [self.build(child) for child in self.children(index)]
        own: dict[str, Any] = {}
        merged: list[dict[str, Any]] = []
        at, end = index + 1, index + token.size
        while at < end:
            key, value = tokens[at], tokens[at + 1]
            if isinstance(key, _Collection):
                raise self.error(at, "a key must be plain text")
            name = key if isinstance(key, str) else key.text
            if key is _MERGE:
                merged += self._sources(at)
            elif not skipping or name != skipping[0]:
                own[name] = value if isinstance(value, str) else self.build(at + 1)
            elif skipping[1:]:
                own[name] = self.build(at + 1, skipping[1:])
            at += 1 + value.size if isinstance(value, _Collection) else 2
        if merged:  # The first source of a key wins.
            own = {name: each for part in reversed(merged) for name, each in part.items()} | own
        if None in own.values():
            return {name: each for name, each in own.items() if each is not None}
        return own

    def _sources(self, key: int) -> list[dict[str, Any]]:
        value = self.build(key + 1)
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(source, dict) for source in sources):
            raise self.error(key, "only objects can be merged with <<")
        return sources


@dataclass(frozen=True, slots=True)
class Node:
    """One value in a text, which knows its lines."""

    _tape: _Tape
    _index: int

    @property
    def line(self) -> int:
        return self._tape.lines[self._index] + 1

    @property
    def is_list(self) -> bool:
        token = self._tape.tokens[self._index]
        return isinstance(token, _Collection) and not token.is_mapping

    def data(self, skipping: tuple[str, ...] = ()) -> Any:
        """A fresh copy of the value as plain data, without the field at the path `skipping`."""
        return self._tape.build(self._index, skipping)

    def items(self) -> Iterator["Node"]:
        return (Node(self._tape, index) for index in self._tape.children(self._index))

    def child(self, step: str) -> "Node | None":
        """The value under a mapping's key, or at a list's index."""
        tape = self._tape
        children = tape.children(self._index)
        if self.is_list:
            found = [child for number, child in enumerate(children) if str(number) == step]
        else:
            pairs = zip(children, children, strict=True)
            found = [child for key, child in pairs if _text(tape.tokens[key]) == step]
        return Node(tape, found[-1]) if found else None

    def field(self, name: str) -> "Node | None":
        """The value that a mapping has for a key, as its own or from a merge."""
        if self.is_list:
            return None
        if (own := self.child(name)) or not (merge := self.child(_MERGE.text)):
            return own
        sources = merge.items() if merge.is_list else [merge]
        return next(filter(None, (source.field(name) for source in sources)), None)

    def line_of(self, text: str) -> int:
        """The line of the first key or value that is this text, or else of a block that has it.

        Failing both, it is the node's own line.
        """
        lines, blocks = _index_texts(self._tape, self._index)
        if text in lines:
            return lines[text] + 1
        for block, line in blocks:
            if (at := block.find(text)) >= 0:
                return line + 2 + block.count("\n", 0, at)
        return self.line


@lru_cache(maxsize=4)  # An object's notes come together, and it may have very many.
def _index_texts(tape: _Tape, index: int) -> tuple[dict[str | None, int], list[tuple[str, int]]]:
    """The first line of each text within a node, and its `|` blocks with their lines."""
    span = slice(index, tape.end(index))
    tokens = list(zip(tape.tokens[span], tape.lines[span], strict=True))
    blocks = [(t.text, line) for t, line in tokens if isinstance(t, _Scalar) and t.is_block]
    return {_text(token): line for token, line in reversed(tokens)}, blocks


def _text(token: _Token) -> str | None:
    return token if isinstance(token, str) else token.text if isinstance(token, _Scalar) else None


def parse_yaml(source: str, text: str) -> Iterator[tuple[Any, Node]]:
    """Each document's data, with the node that knows its lines. `source` is for errors."""
    return ((node.data(), node) for node in parse_nodes(source, text))


def parse_nodes(source: str, text: str) -> list[Node]:
    """Each document. Raises InputError where the text is no YAML, or passes a limit."""
    if next(islice(_TAG_DIRECTIVE.finditer(text), MAX_TAG_DIRECTIVES, None), None):
        raise InputError(f"{source}: it has over {MAX_TAG_DIRECTIVES:,} %TAG lines; remove them")
    try:
        return _Recorder(source).record(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{source}:{line}: this is not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source}: this is not valid YAML: {error}") from error


class _Recorder:
    """Writes a parser's events to a tape, and stops at the first that passes a limit."""

    def __init__(self, source: str) -> None:
        self._tape = _Tape(source)
        self._documents: list[Node] = []
        self._open: list[int] = []
        """Where each collection begins that has not ended yet."""
        self._anchors: dict[str, int] = {}
        self._objects = self._repeats = 0

    def record(self, text: str) -> list[Node]:
        # This loop runs millions of times, so only its rare cases are methods.
        tape, opened = self._tape, self._open
        tokens, lines = tape.tokens, tape.lines
        # Objects repeat most of their keys and values, and these caches make repeats share memory.
        shared = lru_cache(maxsize=4096)
        styled, unquoted = shared(_styled), shared(_unquoted)
        mapping, list_ = shared(partial(_Collection, True)), shared(partial(_Collection, False))
        first = 0  # Where the current object begins.
        event: Any
        for event in iter(_Loader(text).get_event, None):
            kind = type(event)
            if kind is ScalarEvent:
                style = event.style
                tokens.append(styled(event.value, style) if style else unquoted(event.value))
            elif kind is MappingEndEvent or kind is SequenceEndEvent:
                start = opened.pop()
                tokens[start] = (mapping if kind is MappingEndEvent else list_)(len(tokens) - start)
                continue
            elif kind is MappingStartEvent or kind is SequenceStartEvent:
                if len(opened) == 2 and self._is_in_items():
                    first = self._begin_object(event)
                elif len(opened) == MAX_DEPTH:
                    raise self._error(event, f"it is nested more than {MAX_DEPTH} deep")
                opened.append(len(tokens))
                tokens.append(_OPEN_MAPPING if kind is MappingStartEvent else _OPEN_LIST)
            else:
                if kind is yaml.AliasEvent:
                    self._repeat(event)
                elif kind is yaml.DocumentStartEvent:
                    first = self._begin_object(event)
                    self._documents.append(Node(tape, first))
                    self._anchors.clear()
                continue
            lines.append(event.start_mark.line)
            if event.anchor:  # An anchor may be defined again, and an alias means the latest.
                self._anchors[event.anchor] = len(tokens) - 1
            if len(tokens) - first > MAX_VALUES:
                raise tape.error(
                    first, f"this has over {MAX_VALUES:,} keys and values, too many for one object"
                )
        return self._documents

    def _is_in_items(self) -> bool:
        tokens, holder = self._tape.tokens, self._open[-1]
        return tokens[holder] is _OPEN_LIST and tokens[holder - 1] == "items"

    def _begin_object(self, event: Any) -> int:
        self._objects += 1
        if self._objects > MAX_OBJECTS:
            raise self._error(event, f"the file passes {MAX_OBJECTS:,} objects here; split it")
        return len(self._tape.tokens)

    def _repeat(self, alias: Any) -> None:
        tape = self._tape
        if (start := self._anchors.get(alias.anchor)) is None:
            raise self._error(alias, "this is not valid YAML: found undefined alias")
        self._count_repeats(start, len(self._open))
        span = slice(start, tape.end(start))
        tape.tokens += tape.tokens[span]
        tape.lines += tape.lines[span]

    def _count_repeats(self, index: int, depth: int, *, is_key: bool = False) -> None:
        tape = self._tape
        token = tape.tokens[index]
        if (text := _text(token)) is None or not is_key:
            self._repeats += 1
        self._repeats += len(text or "") // _CHARACTERS_PER_VALUE
        is_within_itself = token is _OPEN_MAPPING or token is _OPEN_LIST
        if self._repeats > MAX_EXPANSION or depth > MAX_DEPTH or is_within_itself:
            raise tape.error(index, "its aliases expand too far; write the values out")
        if isinstance(token, _Collection):
            for number, child in enumerate(tape.children(index)):
                self._count_repeats(child, depth + 1, is_key=token.is_mapping and not number % 2)

    def _error(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self._tape.source}:{event.start_mark.line + 1}: {problem}")


def _styled(text: str, style: str) -> _Token:
    return _Scalar(text, text, is_block=True) if style == "|" else text


def _unquoted(text: str) -> _Token:
    if text == _MERGE.text:
        return _MERGE
    value = _plain(text)
    return text if isinstance(value, str) else _Scalar(text, value)


def _plain(text: str) -> object:
    """The value of an unquoted scalar: a boolean, null, a number, or else the text."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        octal = re.fullmatch("[-+]?0[0-7]+", digits)
        return int(digits, 8 if octal else 10 if digits.lstrip("+-").isdigit() else 0)
    if _FLOAT.fullmatch(digits):
        number = float(digits)
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def dump_yaml(documents: list[Any]) -> str:
    """The documents as YAML, with quotes on strings that kubectl would read as another type."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=10**6)


class _Dumper(yaml.SafeDumper):
    """Writes no aliases, and quotes the strings that `_plain` would not read back as strings."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_text = data and isinstance(_plain(data), str)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_text else '"')


_Dumper.add_representer(str, _Dumper.represent_str)
