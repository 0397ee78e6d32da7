"""Volcano's scheduler ConfigMap. Where there is one, it says what may be evicted."""

import re
from collections.abc import Iterator
from functools import lru_cache

import msgspec

from gangline.data import without_nulls
from gangline.dialects.core.objects import ConfigMapObject, Fields, Kind, is_home
from gangline.dialects.core.store import Store
from gangline.errors import InputError
from gangline.model.policy import ALL_GROUNDS, Ground
from gangline.yaml_text import parse_yaml

_SUFFIX = "-scheduler-configmap"
_ACTIONS = re.compile(r"^actions:([^#\n]*)", re.MULTILINE)
_GROUNDS = {
    "preempt": {Ground.PRIORITY},
    "reclaim": {Ground.GUARANTEE, Ground.FAIR_SHARE},
}

# Volcano's chart names the ConfigMap after the release. Finding any but the usual name takes the
# right to read all ConfigMaps of a namespace, so only Volcano's own is searched.
SETTINGS = tuple(
    Kind("v1", "ConfigMap", "configmaps", ConfigMapObject, optional=True, only=name, within=home)
    for name, home in ((f"volcano{_SUFFIX}", ""), (f"*{_SUFFIX}", "volcano-system"))
)


class Plugin(Fields):
    """One of the `plugins` of a tier."""

    name: str = ""
    enable_reclaimable: bool = True


class Tier(Fields):
    """One of the `tiers` of the scheduler's settings."""

    plugins: tuple[Plugin, ...] = ()


class File(Fields):
    """The scheduler's settings."""

    tiers: tuple[Tier, ...] = ()


def allowed_grounds(store: Store) -> frozenset[Ground]:
    """The grounds for evicting that the ConfigMap's actions allow, or all if there is none.

    A reservation's guests agreed to their eviction, so that ground needs no action.
    """
    if not (maps := list(_maps(store))):
        return ALL_GROUNDS
    text = " ".join(
        found for each in maps for v in each.data.values() for found in _ACTIONS.findall(v)
    )
    actions = {word.removeprefix("gang") for word in re.findall("[a-z]+", text)}
    return frozenset({Ground.RESERVATION}).union(*(_GROUNDS.get(each, ()) for each in actions))


def divides_by_weight(store: Store) -> bool:
    """Whether weights decide what queues deserve. Only `capacity` reads a queue's `deserved`."""
    names = {plugin.name for plugin in _plugins(store)}
    return "proportion" in names and "capacity" not in names


def reclaims_by_weight(store: Store) -> bool:
    """Whether a queue that has more than its weight's share must give the rest back."""
    return (
        divides_by_weight(store)
        and Ground.FAIR_SHARE in allowed_grounds(store)
        and any(each.name == "proportion" and each.enable_reclaimable for each in _plugins(store))
    )


def _maps(store: Store) -> Iterator[ConfigMapObject]:
    for kind in SETTINGS:
        for each in store.all(kind):
            namespace = each.metadata.namespace
            is_trusted = namespace == kind.within if kind.within else is_home(namespace, "volcano")
            if is_trusted and kind.takes(each.metadata.name) and isinstance(each, ConfigMapObject):
                yield each


def _plugins(store: Store) -> Iterator[Plugin]:
    texts = (text for each in _maps(store) for text in each.data.values())
    return (plugin for text in texts for tier in _read(text).tiers for plugin in tier.plugins)


@lru_cache(maxsize=8)
def _read(text: str) -> File:
    """The settings in the text. Text that cannot be read names no plugin."""
    try:
        return msgspec.convert(without_nulls(next(parse_yaml(_SUFFIX, text), [None])[0]), File)
    except (InputError, msgspec.ValidationError):
        return File()
