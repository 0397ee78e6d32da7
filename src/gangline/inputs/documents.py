"""YAML and JSON manifests, read as kubectl reads them, with line numbers for errors."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from gangline.errors import InputError
from gangline.inputs.text import read_text
from gangline.yaml_text import Node, parse_nodes

_Fields = TypeVar("_Fields")
_SUFFIXES = (".yaml", ".yml", ".json")
_LONGEST_NAME = 253
# Often half of a dumped object.
_UNREAD = ("metadata", "managedFields")


class FileError(InputError):
    """An error at a known line of a file."""

    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"{path}:{line}: {problem}")
        self.path = path
        self.line = line
        self.problem = problem


@dataclass(frozen=True, slots=True)
class Document:
    """One object from a file, with the YAML node that knows its line numbers."""

    path: Path
    data: dict[str, Any]
    node: Node
    alias: str = ""
    """The title of the object as the file has it, if `data` was derived from that object."""
    spec_at: tuple[str, ...] = ("spec",)
    """The path in the file to what `data` has as its `spec`."""

    @property
    def title(self) -> str:
        meta = self.data.get("metadata")
        name = meta.get("name") or meta.get("generateName") if isinstance(meta, dict) else None
        parts = (str(part)[:_LONGEST_NAME] for part in (self.data.get("kind"), name) if part)
        return self.alias or " ".join(parts)

    def standing_for(self, data: dict[str, Any], spec_at: tuple[str, ...]) -> "Document":
        """A document for `data`, such as a CronJob's Job, whose errors point at this one."""
        return Document(self.path, data, self.node, self.title, spec_at)

    def place(self) -> str:
        return f"{self.path}:{self.line()}"

    def line(self, text: str = "") -> int:
        """The number of the line that has this key or value, or else of the document's first."""
        return self.node.line_of(text) if text else self.node.line

    def error(self, problem: str, value: str = "") -> FileError:
        return self._error(problem, self.line(value))

    def convert(self, fields: type[_Fields], *path: str) -> _Fields:
        """Check the part of the document under `path` against a struct."""
        data: Any = self.data
        for key in path:
            data = data.get(key, {}) if isinstance(data, dict) else data
        try:
            return msgspec.convert(data, fields)
        except msgspec.ValidationError as error:
            # msgspec gives the path of the bad field, and the kind of fault, only in its message.
            problem, _, at = str(error).replace("`", "").partition(" - at $")
            within = re.findall(r"[^.\[\]]+", at)
            steps = [*path, *within]
            if steps[:1] == ["spec"]:
                steps[:1] = self.spec_at
            where = "".join(f"[{step}]" if step.isdigit() else f".{step}" for step in steps)
            hint = _hint(problem, fields, within)
            problem = f"{where[1:]}: {problem}" if where else problem
            steps += re.findall("unknown field (.*)", problem)
            raise self._error(problem + hint, _descend(self.node, steps).line) from error

    def _error(self, problem: str, line: int) -> FileError:
        return FileError(self.path, line, ": ".join(filter(None, (self.title, problem))))


def read_documents(paths: Iterable[Path], *, deep: bool = False) -> Iterator[Document]:
    """Every object in these files and folders and, if `deep`, the folders in those."""
    for path in paths:
        if not path.is_dir():
            yield from parse_documents(path, read_text(path))
        elif files := sorted(
            f for f in _inside(path, deep) if f.suffix in _SUFFIXES and f.is_file()
        ):
            yield from read_documents(files)
        else:
            raise InputError(f"{path}: this folder has no .yaml, .yml or .json file")


def parse_documents(path: Path, text: str) -> Iterator[Document]:
    """Every object in the text. This is no generator, so that the text need not outlive it."""
    return (each for node in parse_nodes(str(path), text) for each in _objects(path, node))


def _hint(problem: str, fields: type, steps: list[str]) -> str:
    if choices := list(_choices(inspect.type_info(fields), steps)):
        return f"; it can be {' or '.join(map(str, choices))}"
    return "; put quotes around it" if problem.startswith("Expected str, got") else ""


def _choices(form: inspect.Type, steps: list[str]) -> Iterator[object]:
    """The values allowed for the field that `steps` lead to, if its type lists them."""
    match form:
        case inspect.LiteralType() if not steps:
            yield from form.values
        case inspect.UnionType():
            for each in form.types:
                yield from _choices(each, steps)
        case inspect.CollectionType() if steps:
            yield from _choices(form.item_type, steps[1:])
        case inspect.StructType() if steps:
            for field in form.fields:
                if field.encode_name == steps[0]:
                    yield from _choices(field.type, steps[1:])


def _inside(folder: Path, deep: bool) -> Iterator[Path]:
    for path in folder.iterdir():
        if deep and path.is_dir() and not path.is_symlink() and not path.name.startswith("."):
            yield from _inside(path, deep)
        yield path


def _objects(path: Path, node: Node) -> Iterator[Document]:
    """The objects in one YAML document. A `List` gives each of its items, one at a time."""
    items = node.field("items")
    if items and items.is_list and _is_list_kind(node.data(skipping=("items",))):
        for item in items.items():
            yield from _objects(path, item)
    elif isinstance(data := node.data(skipping=_UNREAD), dict):
        yield Document(path, data, node)
    elif data is not None:
        hint = "; a list of jobs goes after --trace" if path.suffix.lower() == ".csv" else ""
        raise InputError(f"{path}:{node.line}: expected an object, with apiVersion and kind{hint}")


def _is_list_kind(data: dict[str, Any]) -> bool:
    return str(data.get("kind")).endswith("List")


def _descend(node: Node, steps: Iterable[str]) -> Node:
    """Follow keys and indexes as far as they lead."""
    for step in steps:
        if not (child := node.child(step)):
            break
        node = child
    return node
