"""Volcano's scheduler ConfigMap. Where there is one, its actions say what may be evicted."""

import re

from gangline.dialects.core.objects import ConfigMapObject, Kind, is_home
from gangline.dialects.core.store import Store
from gangline.model.policy import ALL_GROUNDS, Ground

_NAME = "volcano-scheduler-configmap"
_ACTIONS = re.compile(r"^actions:([^#\n]*)", re.MULTILINE)
_GROUNDS = {
    "preempt": {Ground.PRIORITY},
    "reclaim": {Ground.GUARANTEE, Ground.FAIR_SHARE},
}


SETTINGS = Kind("v1", "ConfigMap", "configmaps", ConfigMapObject, optional=True, only=_NAME)


def allowed_grounds(store: Store) -> frozenset[Ground]:
    """The grounds for evicting that the ConfigMap's actions allow, or all if there is none.

    A reservation's guests agreed to their eviction, so that ground needs no action.
    """
    maps = [each for each in store.all(SETTINGS) if isinstance(each, ConfigMapObject)]
    maps = [each for each in maps if is_home(each.metadata.namespace, "volcano")]
    if not maps:
        return ALL_GROUNDS
    text = " ".join(
        found for each in maps for v in each.data.values() for found in _ACTIONS.findall(v)
    )
    actions = {word.removeprefix("gang") for word in re.findall("[a-z]+", text)}
    return frozenset({Ground.RESERVATION}).union(*(_GROUNDS.get(each, ()) for each in actions))
