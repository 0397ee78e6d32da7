"""YAML and JSON manifests, read as kubectl reads them, with line numbers for errors."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from gangline.errors import InputError
from gangline.inputs.text import read_text

MAX_DEPTH = 100
MAX_EXPANSION = 200_000
"""How many values aliases may add to a file."""

_Fields = TypeVar("_Fields")
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_SUFFIXES = (".yaml", ".yml", ".json")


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
class Document:
    path: Path
    data: dict[str, Any]
    node: yaml.Node

    @property
    def title(self) -> str:
        meta = self.data.get("metadata")
        name = meta.get("name") or meta.get("generateName") if isinstance(meta, dict) else None
        return " ".join(str(part) for part in (self.data.get("kind"), name) if part)

    def place(self, node: yaml.Node | None = None) -> str:
        return f"{self.path}:{(node or self.node).start_mark.line + 1}"

    def error(self, problem: str, value: str = "") -> InputError:
        """Blame the line that holds `value`, or else the document's first."""
        found = (node for node in _scalars(self.node) if value and node.value == value)
        return self._error(problem, next(found, None))

    def convert(self, fields: type[_Fields], *path: str) -> _Fields:
        """Check the part of the document under `path` against a struct."""
        data: Any = self.data
        for key in path:
            data = data.get(key, {}) if isinstance(data, dict) else data
        try:
            return msgspec.convert(data, fields)
        except msgspec.ValidationError as error:
            problem, _, at = str(error).replace("`", "").partition(" - at $")
            steps = [*path, *re.findall(r"[^.\[\]]+", at)]
            where = "".join(f"[{step}]" if step.isdigit() else f".{step}" for step in steps)
            hint = "; put quotes around it" if problem.startswith("Expected str, got") else ""
            problem = f"{where[1:]}: {problem}" if where else problem
            raise self._error(problem + hint, _descend(self.node, steps)) from error

    def _error(self, problem: str, node: yaml.Node | None) -> InputError:
        return InputError(": ".join(filter(None, (self.place(node), self.title, problem))))


def read_documents(paths: Iterable[Path]) -> Iterator[Document]:
    """Every object in these files and folders. A `List` gives its items."""
    for path in paths:
        if not path.is_dir():
            yield from parse_documents(path, read_text(path))
        elif files := sorted(f for f in path.iterdir() if f.suffix in _SUFFIXES and f.is_file()):
            yield from read_documents(files)
        else:
            raise InputError(f"{path}: this folder has no .yaml, .yml or .json file")


def parse_documents(path: Path, text: str) -> Iterator[Document]:
    try:
        _check_depth(path, text)
        builder = _Builder(path)
        for node in yaml.compose_all(text, _Loader):
            yield from _objects(path, builder.build(node), node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: this is not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: this is not valid YAML: {error}") from error


def _objects(path: Path, data: object, node: yaml.Node) -> Iterator[Document]:
    if data is None:
        return
    if not isinstance(data, dict):
        line = node.start_mark.line + 1
        hint = "; a list of jobs goes after --trace" if path.suffix.lower() == ".csv" else ""
        raise InputError(f"{path}:{line}: expected an object, with apiVersion and kind{hint}")
    if str(data.get("kind")).endswith("List") and isinstance(data.get("items"), list):
        for index, item in enumerate(data["items"]):
            yield from _objects(path, item, _descend(node, ["items", str(index)]))
    else:
        yield Document(path, data, node)


def _check_depth(path: Path, text: str) -> None:
    """The C composer recurses, and would crash on nesting that the parser takes in its stride."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"{path}:{line}: it is nested more than {MAX_DEPTH} deep")


class _Builder:
    """Nodes to plain data. A null field is an absent one, as it is to the API server."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: set[yaml.Node] = set()
        self._repeats = 0

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        if not depth:
            self._seen.clear()
        self._repeats += node in self._seen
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
        return InputError(f"{self._path}:{node.start_mark.line + 1}: {problem}")


def _plain(text: str) -> object:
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


def _descend(node: yaml.Node, steps: Iterable[str]) -> yaml.Node:
    """Follow keys and indexes as far as they lead."""
    for step in steps:
        if isinstance(node, yaml.MappingNode):
            children = {key.value: child for key, child in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {str(index): child for index, child in enumerate(node.value)}
        else:
            break
        if step not in children:
            break
        node = children[step]
    return node


def _scalars(node: yaml.Node) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.ScalarNode):
        yield node
    else:
        for child in node.value:
            yield from _scalars(child[1] if isinstance(node, yaml.MappingNode) else child)
