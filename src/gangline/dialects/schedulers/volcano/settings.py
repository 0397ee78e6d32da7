"""Volcano's scheduler ConfigMap. Where there is one, it says what may be evicted."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from gangline.dialects.core.objects import ConfigMapObject, Fields, Json, Kind, is_home
from gangline.dialects.core.parsing import read_as
from gangline.dialects.core.store import Store
from gangline.errors import InputError
from gangline.model.policy import ALL_GROUNDS, Ground
from gangline.model.quantity import parse_duration
from gangline.yaml_text import parse_yaml

_SUFFIX = "-scheduler-configmap"
_WAITING_TIME = "sla-waiting-time"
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
    enable_job_starving: bool = True
    enable_job_order: bool = True
    enable_hierarchy: bool = False
    arguments: Json = {}


class Tier(Fields):
    """One of the `tiers` of the scheduler's settings."""

    plugins: tuple[Plugin, ...] = ()


class File(Fields):
    """The scheduler's settings."""

    actions: str = ""
    tiers: tuple[Tier, ...] = ()


def allowed_grounds(store: Store) -> frozenset[Ground]:
    """The grounds for evicting that the ConfigMap's actions allow, or all if there is none.

    A reservation's guests agreed to their eviction, so that ground needs no action.
    """
    if not has_settings(store):
        return ALL_GROUNDS
    text = " ".join(each.actions for each in _files(store))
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


def has_settings(store: Store) -> bool:
    return any(_maps(store))


def grows_by_priority(store: Store) -> bool:
    """Whether pods past a job's minimum may preempt. The plugin `gang` keeps them from it."""
    return not any(each.name == "gang" and each.enable_job_starving for each in _plugins(store))


def waiting_time(annotations: Mapping[str, str], store: Store) -> float:
    """How long a job should wait at most: by its own annotation, or else by the plugin `sla`.

    As in Volcano, a ConfigMap without that plugin turns both off, and a bad value counts as none.
    """
    plugin = plugin_named("sla", store)
    is_on = plugin.enable_job_order if plugin else not has_settings(store)
    if not is_on:
        return math.inf
    own = map(annotations.get, (f"volcano.sh/{_WAITING_TIME}", _WAITING_TIME))
    for text in filter(None, (*own, plugin and plugin.arguments.get(_WAITING_TIME))):
        with suppress(InputError):
            if seconds := parse_duration(str(text)):
                return seconds
    return math.inf


def plugin_named(name: str, store: Store) -> Plugin | None:
    return next((each for each in _plugins(store) if each.name == name), None)


def _maps(store: Store) -> Iterator[ConfigMapObject]:
    for kind in SETTINGS:
        for each in store.all(kind):
            namespace = each.metadata.namespace
            is_trusted = namespace == kind.within if kind.within else is_home(namespace, "volcano")
            if is_trusted and kind.takes(each.metadata.name) and isinstance(each, ConfigMapObject):
                yield each


def _files(store: Store) -> Iterator[File]:
    return (_read(text) for each in _maps(store) for text in each.data.values())


def _plugins(store: Store) -> Iterator[Plugin]:
    return (plugin for each in _files(store) for tier in each.tiers for plugin in tier.plugins)


@lru_cache(maxsize=8)
def _read(text: str) -> File:
    """The settings in the text. Text that cannot be read names no action and no plugin."""
    try:
        return read_as(next(parse_yaml(_SUFFIX, text), [None])[0], File)
    except InputError:
        return File()
