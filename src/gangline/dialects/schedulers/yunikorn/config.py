"""Finds and parses YuniKorn's queues.yaml, and the annotations that hold JSON."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from gangline.data import without_nulls
from gangline.dialects.core.limits import LONGEST_NAME, Few, at_most
from gangline.dialects.core.objects import ConfigMapObject, Kind, Quantities, is_home
from gangline.dialects.core.parsing import read_as
from gangline.dialects.core.store import Store
from gangline.dialects.framework.queue import read_amounts
from gangline.errors import InputError
from gangline.model.quantity import CPU
from gangline.model.quota import by_request
from gangline.yaml_text import parse_yaml

SCHEDULER = "yunikorn"
PREFIX = "yunikorn.apache.org/"
KEY = "queues.yaml"
ROOT = "root"

CONFIGS, DEFAULTS = (
    Kind("v1", "ConfigMap", "configmaps", ConfigMapObject, optional=True, only=f"yunikorn-{name}")
    for name in ("configs", "defaults")
)

_Form = TypeVar("_Form")

_QUANTITY = re.compile(r"[0-9]+(m|[kMGTPE]|[KMGTPE]i)?")


class Strict(Struct, forbid_unknown_fields=True, kw_only=True):
    """The base of the structs of queues.yaml, where YuniKorn takes an unknown key for an error."""


class Bounds(Strict):
    """A queue's `resources`."""

    guaranteed: Quantities = {}
    max: Quantities = {}


class Terms(Strict, kw_only=True):
    """A queue's limits and properties, which are also the fields of a `childtemplate`."""

    resources: Bounds = field(default_factory=Bounds)
    maxapplications: int = 0
    properties: dict[str, Any] = {}


class Limit(Strict):
    """One of a queue's `limits`: what each of its users may have, and each of its groups in all."""

    limit: Any = None
    """A description."""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    maxresources: Quantities = {}
    maxapplications: int = 0


class Node(Terms):
    """One queue in the tree of queues.yaml."""

    name: str
    parent: bool = False
    submitacl: str = ""
    adminacl: str = ""
    childtemplate: Terms | None = None
    limits: tuple[Limit, ...] = ()
    queues: tuple["Node", ...] = ()


class Filter(Strict):
    """A placement rule's `filter`."""

    type: str = "allow"
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class Rule(Strict):
    """One of a partition's `placementrules`."""

    name: str
    value: str = ""
    create: bool = False
    parent: "Rule | None" = None
    filter: Filter = field(default_factory=Filter)


class Preemption(Strict):
    """A partition's `preemption`."""

    enabled: bool = True
    quotapreemptionenabled: bool = False


class Partition(Strict):
    """One of the `partitions` of queues.yaml."""

    name: str = "default"
    queues: tuple[Node, ...] = ()
    placementrules: Few[Rule] = ()
    limits: tuple[Limit, ...] = ()
    nodesortpolicy: dict[str, Any] = {}
    preemption: Preemption = field(default_factory=Preemption)
    usergroupresolver: dict[str, Any] = {}


class File(Strict):
    """The whole of queues.yaml."""

    partitions: tuple[Partition, ...]
    checksum: str = ""


class Config(NamedTuple):
    """The part of queues.yaml that Gangline uses."""

    partition: Partition
    """The partition called `default`, or else the first. Kubernetes' pods go to no other."""
    nodes: dict[str, Node]
    """The partition's queues by their full names, parents first."""
    others: int
    """How many other partitions there are."""
    has_acls: bool
    """Whether any queue has an ACL. A file with none was never in use: it would let nobody in."""


def text_in(store: Store) -> str | None:
    for kind in (CONFIGS, DEFAULTS):
        for item in sorted(store.all(kind), key=lambda item: item.metadata.namespace):
            is_ours = is_home(item.metadata.namespace, SCHEDULER)
            if is_ours and isinstance(item, ConfigMapObject) and item.data.get(KEY, "").strip():
                return item.data[KEY]
    return None


def read_config(text: str) -> Config:
    """Parse and check the text of queues.yaml. Raises InputError."""
    if isinstance(found := _config_or_error(text), InputError):
        raise InputError(str(found), value=found.value)
    return found


@lru_cache(maxsize=4)
def _config_or_error(text: str) -> Config | InputError:
    """The error is cached too, or else a broken file would be parsed again for every job."""
    try:
        return _parsed(text)
    except InputError as error:
        return error


def _parsed(text: str) -> Config:
    partitions = read_as(next(parse_yaml(KEY, text), [None])[0], File, f"{KEY}: ").partitions
    if not partitions:
        raise InputError(f"{KEY} has no partition")
    partition = next((each for each in partitions if each.name.lower() == "default"), partitions[0])
    tops = partition.queues
    root = (
        tops[0] if [each.name.lower() for each in tops] == [ROOT] else Node(name=ROOT, queues=tops)
    )
    for rule in partition.placementrules:
        _check(rule)
    nodes = dict(_walk(ROOT, replace(root, limits=root.limits or partition.limits)))
    acls = [acl for node in nodes.values() for acl in (node.submitacl, node.adminacl) if acl]
    if wrong := [acl for acl in acls if acl.count(" ") > 1]:
        problem = f"{KEY}: the ACL {wrong[0]!r} has several spaces; write it like 'ann,bo admins'"
        raise InputError(problem, value=wrong[0])
    return Config(partition, nodes, len(partitions) - 1, bool(acls))


def amounts(quantities: Quantities) -> dict[str, int]:
    for value in quantities.values():
        if not _QUANTITY.fullmatch(str(value)):
            problem = f"{KEY}: {value!r} is not a quantity; write a whole number, like 500m or 4Gi"
            raise InputError(problem, value=value)
    named = {CPU if name == "vcore" else name: n for name, n in quantities.items()}
    return by_request(read_amounts(named))


def decoded(annotations: Mapping[str, str], name: str, form: type[_Form]) -> _Form | None:
    """The JSON in a YuniKorn annotation, or None. Field names in a list may be in any case."""
    if (text := annotations.get(PREFIX + name)) is None:
        return None
    try:
        data = without_nulls(msgspec.json.decode(text))
        if isinstance(data, list):
            data = [
                {k.lower(): v for k, v in each.items()} if isinstance(each, dict) else each
                for each in data
            ]
        return msgspec.convert(data, form)
    except (msgspec.DecodeError, RecursionError) as error:
        problem = f"{PREFIX}{name} cannot be read: {error}".replace("`", "")
        raise InputError(problem, value=PREFIX + name) from error


def _walk(name: str, node: Node) -> Iterator[tuple[str, Node]]:
    at_most(LONGEST_NAME, name, "characters in a queue's name")
    yield name, node
    for child in node.queues:
        yield from _walk(f"{name}.{child.name.lower()}", child)


def _check(rule: Rule) -> None:
    if rule.name.lower() not in ("provided", "user", "tag", "fixed"):
        raise InputError(f"{KEY}: there is no placement rule {rule.name!r}", value=rule.name)
    if rule.parent:
        _check(rule.parent)
