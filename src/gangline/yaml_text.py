"""Private. YAML and JSON text, read as kubectl reads it and within limits."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from gangline.errors import InputError

MAX_DEPTH = 100
MAX_EXPANSION = 200_000
"""How many values aliases may add to a file."""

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


def parse_yaml(source: str, text: str) -> Iterator[tuple[Any, yaml.Node]]:
    """Each document, with the node that knows its lines. `source` is for errors."""
    try:
        _check_depth(source, text)
        builder = _Builder(source)
        for node in yaml.compose_all(text, _Loader):
            yield builder.build(node), node
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{source}:{line}: this is not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source}: this is not valid YAML: {error}") from error


def _check_depth(source: str, text: str) -> None:
    """Refuse deep nesting, which the parser accepts but which would crash the C composer."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"{source}:{line}: it is nested more than {MAX_DEPTH} deep")


class _Builder:
    """Turns YAML nodes into plain data, and drops null fields as the API server does."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._seen: set[yaml.Node] = set()
        self._repeats = 0

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        if not depth:
            self._seen.clear()
        if node in self._seen:  # Only an alias leads to a node twice.
            self._repeats += 1
        self._seen.add(node)
        if self._repeats > MAX_EXPANSION or depth > MAX_DEPTH:
            raise self._error(node, "its aliases expand too far; write the values out")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _plain(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            value = self.build(child, depth + 1)
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be plain text")
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._error(key, "only objects can be merged with <<")
                merged = source | merged
        return {key: value for key, value in (merged | own).items() if value is not None}

    def _error(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self._source}:{node.start_mark.line + 1}: {problem}")


def _plain(text: str) -> object:
    """The value of an unquoted scalar: a boolean, null, a number, or else the text."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    digits = text.replace("_", "") if text[0] != "_" else text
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
