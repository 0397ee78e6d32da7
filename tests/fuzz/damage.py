"""Puts an extreme value in one field of a manifest. The fields are those of its kind's struct."""

import json
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from msgspec import inspect

from gangline.dialects.core.objects import Metadata
from gangline.dialects.core.pod_objects import Template
from gangline.dialects.schedulers.volcano.spec import Task
from tests.fuzz import vocabulary as words

_COPIES = (2, 2, 3, 9, 40, 300, 3000, 30_000)
_MOST_BYTES = 1_000_000
_THE_SERVERS = {"name", "namespace", "uid", "resourceVersion", "creationTimestamp"}
_ITEM, _ENTRY = "[]", "{}"
DEEP = {f"@deep{levels}": "[" * levels + "]" * levels for levels in (600, 3000)}
"""Stand-ins for lists within lists, which Python could not copy, and the JSON of each."""


class Step(NamedTuple):
    """One step down: to a field, a list's item or a map's entry. `owner` is the nearest struct."""

    name: str
    type: inspect.Type
    owner: type


@cache
def paths_in(fields):
    """The way to each value that is decoded, but for those that the API server sets itself."""
    found = _paths(inspect.type_info(fields), fields, ())
    return [
        path
        for path in found
        if (names := [step.name for step in path[:2]])[0] != "apiVersion"
        and not (names[0] == "metadata" and names[-1] in {"metadata", *_THE_SERVERS})
    ]


def _paths(info, owner, above):
    match info:
        case inspect.StructType() if sum(step.owner is info.cls for step in above) < 3:
            steps = [Step(e.encode_name, _type_of(info.cls, e), info.cls) for e in info.fields]
        case inspect.CollectionType():
            steps = [Step(_ITEM, _plain(info.item_type), owner)]
        case inspect.DictType():
            steps = [Step(_ENTRY, _plain(info.value_type), owner)]
        case _:
            steps = []
    for step in steps:
        yield (*above, step)
        yield from _paths(step.type, step.owner, (*above, step))


def _type_of(struct, field):
    is_decoded_later = struct is Task and field.name == "template"
    return inspect.type_info(Template) if is_decoded_later else _plain(field.type)


def _plain(info):
    """The type without its None."""
    if isinstance(info, inspect.UnionType):
        others = [each for each in info.types if not isinstance(each, inspect.NoneType)]
        return others[0] if len(others) == 1 else info
    return info


class Damage:
    def __init__(self, chance):
        self._chance = chance
        self._decks = {}

    def to_field(self, manifest, fields, parts=None):
        """Change one field, in one of the top-level `parts` if they are given."""
        chance = self._chance
        paths = (self._draw(fields, paths_in(fields)) for _ in paths_in(fields))
        paths = (path for path in paths if not parts or path[0].name in parts)
        if chance.random() < 0.6:  # The API server refuses most changes to what is not there.
            paths = (path for path in paths if _is_reached(manifest, path))
        if not (path := next(paths, None)):
            return
        holder, name = manifest, ""
        for depth, step in enumerate(path, 1):
            name = name if step.name in (_ITEM, _ENTRY) else step.name
            key = self._key_in(holder, step, name)
            old = holder[key] if step.name == _ITEM else holder.get(key)
            hint = key if step.name == _ENTRY and step.owner is Metadata else name
            if depth == len(path):
                holder[key] = self._extreme(step, hint, old)
            else:
                if not isinstance(old, type(empty := self._sound(step.type, hint))):
                    holder[key] = empty
                holder = holder[key]

    def to_keys(self, meta):
        """Set one of the labels or annotations that are read."""
        key = self._draw("keys", words.KEYS)
        text = str(self._text(key, Metadata))
        is_label = len(text) < 64 and text.replace("/", "!").replace(".", "").isalnum()
        for part in ("labels", "annotations") if is_label and text.isascii() else ("annotations",):
            if isinstance(meta.setdefault(part, {}), dict):
                meta[part][key] = text

    def _draw(self, name, cards):
        """A card from a shuffled deck, so that all come up before any does again."""
        if not self._decks.get(name):
            self._decks[name] = self._chance.sample(cards, len(cards))
        return self._decks[name].pop()

    def _key_in(self, holder, step, name):
        if step.name == _ITEM:
            holder[:] = holder or [None]
            return self._chance.randrange(len(holder))
        if step.name != _ENTRY:
            return step.name
        if holder and self._chance.random() < 0.6:
            return self._chance.choice(list(holder))
        if isinstance(step.type, inspect.UnionType):
            return self._chance.choice(words.RESOURCES)
        if name in ("labels", "annotations"):
            return self._draw("keys", words.KEYS)
        return self._chance.choice([*words.NAMES, *words.words_near(step.owner.__module__)])

    def _sound(self, info, name):
        """The least value of the type that decodes."""
        match info:
            case inspect.StructType():
                required = (each for each in info.fields if each.required)
                return {e.encode_name: self._sound(_plain(e.type), e.encode_name) for e in required}
            case inspect.CollectionType():
                return []
            case inspect.DictType():
                return {}
            case inspect.IntType():
                return 1
        return (words.texts_for(name) or words.NAMES)[0]

    def _extreme(self, step, name, old):
        chance = self._chance
        if chance.random() < 0.03 or isinstance(step.type, inspect.AnyType):
            return chance.choice([None, 1, "x", [], {}, [None], [[1]], True, *DEEP])
        match step.type:
            case inspect.BoolType():
                return not old
            case inspect.IntType():
                return chance.choice(words.INTEGERS)
            case inspect.FloatType():
                return chance.choice(words.FLOATS)
            case inspect.UnionType():
                return chance.choice(chance.choice([words.QUANTITIES] * 3 + [words.INTEGERS]))
            case inspect.DateTimeType():
                return chance.choice(words.TIMES)
            case inspect.StrType():
                return self._text(name, step.owner)
            case inspect.CollectionType() | inspect.DictType() if isinstance(old, list | dict):
                return _many(old, chance.choice(_COPIES)) if old else old
        return self._sound(step.type, name)

    def _text(self, name, owner):
        likely = words.texts_for(name) or words.words_near(owner.__module__)
        pools = likely, words.ODD_TEXT, words.ANY_TEXT
        return self._chance.choice(self._chance.choices(pools, (7, 2, 1))[0])


def encoded(manifest):
    text = json.dumps(manifest)
    for stand_in, lists in DEEP.items():
        text = text.replace(f'"{stand_in}"', lists)
    return text.encode()


def _is_reached(value, path):
    """Whether all that leads to the path's last step exists."""
    with suppress(LookupError, TypeError, StopIteration):
        for step in path[:-1]:
            first = 0 if step.name == _ITEM else next(iter(value))
            value = value[first if step.name in (_ITEM, _ENTRY) else step.name]
        return True
    return False


def _many(old, copies):
    """The list or map with many more of its first item, which differ as they must to be valid."""
    first = next(iter(old.values() if isinstance(old, dict) else old))
    numbers = range(min(copies, _MOST_BYTES // (len(json.dumps(first)) + 40)))
    if isinstance(old, dict):
        return old | {f"fuzz.test/k{number}": _numbered(first, "") for number in numbers}
    return [*old, *(_numbered(first, number) for number in numbers)]


def _numbered(value, number, name="name"):
    if isinstance(value, dict):
        return {key: _numbered(each, number, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_numbered(each, number, "") for each in value]
    if number != "" and name in ("hostPort", "containerPort"):
        return 1000 + number
    is_name = name in ("name", "key", "groupName", "topologyKey", "claimName", "nodeLabel")
    return f"{value}{number}" if is_name and isinstance(value, str) else value
