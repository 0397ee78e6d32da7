"""The parts of Kueue's own Configuration that decide who runs. Its ConfigMap outlasts a move."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Literal

from msgspec import Meta, field

from gangline.dialects.core.constraints import label_selector
from gangline.dialects.core.limits import Few
from gangline.dialects.core.objects import (
    ConfigMapObject,
    Expression,
    Fields,
    Kind,
    LabelSelector,
    Object,
    Quantities,
    is_home,
)
from gangline.dialects.core.parsing import read_as
from gangline.dialects.core.store import Store
from gangline.dialects.framework.notice import Level, Notice, approximated
from gangline.dialects.schedulers.kueue.objects import CONTROLLER
from gangline.errors import InputError
from gangline.model.flavors import Conversion, FlavorGroup, Menu
from gangline.model.quantity import CPU, parse_duration, parse_milli
from gangline.yaml_text import parse_yaml

CONFIGURATION = Kind(
    "v1", "ConfigMap", "configmaps", ConfigMapObject, optional=True, only="kueue-manager-config"
)
KEY = "controller_manager_config.yaml"
OPENSHIFT_HOME = "openshift-kueue-operator"

_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class Transformation(Fields):
    """One of `resources.transformations`."""

    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: Quantities = {}


class Resources(Fields):
    """The Configuration's `resources`."""

    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    exclude_resource_prefixes: Few[str] = ()
    transformations: Few[Transformation] = ()
    device_class_mappings: tuple[Fields, ...] = ()


class Backoff(Fields):
    """How long a job stays out of line after each failure, and after how many it is deactivated."""

    backoff_limit_count: _Count | None = None
    backoff_base_seconds: _Count = 60
    backoff_max_seconds: _Count = 3600

    def pause(self, attempt: int) -> int:
        doubled = self.backoff_base_seconds << min(max(0, attempt - 1), 32)
        return min(doubled, self.backoff_max_seconds)

    def allows(self, attempt: int) -> bool:
        return self.backoff_limit_count is None or attempt <= self.backoff_limit_count


class Feature(Fields):
    """A section that turns something on by being there or, in `v1beta1`, by its `enable`."""

    enable: bool | None = None


class WaitForPodsReady(Feature):
    """The Configuration's `waitForPodsReady`."""

    timeout: str = ""
    recovery_timeout: str = ""
    requeuing_strategy: Backoff = field(default_factory=Backoff)

    @property
    def seconds(self) -> float:
        return parse_duration(self.timeout or ("5m" if self.enable else "30m"))

    @property
    def recovery_seconds(self) -> float:
        """How long a job that was ready may stay unready. 0 is for ever."""
        if self.recovery_timeout:
            return parse_duration(self.recovery_timeout)
        return 0 if self.enable else self.seconds  # Only `v1beta1` has `enable`.


class Integrations(Fields):
    """The Configuration's `integrations`."""

    frameworks: tuple[str, ...] = ("batch/job",)
    label_keys_to_copy: Few[str] = ()


class Configuration(Fields):
    """Kueue's settings. The defaults are what holds with no ConfigMap."""

    api_version: str = ""
    resources: Resources = field(default_factory=Resources)
    integrations: Integrations = field(default_factory=Integrations)
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None
    fair_sharing: Feature | None = None
    wait_for_pods_ready: WaitForPodsReady | None = None
    admission_fair_sharing: Fields | None = None

    @property
    def evicts_for_share(self) -> bool:
        return self._is_on(self.fair_sharing)

    @property
    def pods_ready(self) -> WaitForPodsReady | None:
        return self.wait_for_pods_ready if self._is_on(self.wait_for_pods_ready) else None

    @property
    def managed_namespaces(self) -> LabelSelector:
        homes = ("kube-system", "kueue-system")
        outside = Expression(key="kubernetes.io/metadata.name", operator="NotIn", values=homes)
        return self.managed_jobs_namespace_selector or LabelSelector(match_expressions=(outside,))

    def queues_unlabelled(self, group: str, kind: str) -> bool:
        """Whether a job of this kind must go through a queue, though it names none."""
        framework = (kind if group in ("", "apps") else f"{group}/{kind}").lower()
        return self.manage_jobs_without_queue_name and framework in self.integrations.frameworks

    def menu(self, groups: tuple[FlavorGroup, ...]) -> Menu:
        rules = self.resources
        return Menu(
            groups,
            exhaustive=rules.quota_check_strategy == "BlockUndeclared",
            ignored=rules.exclude_resource_prefixes,
            conversions=tuple(c for each in rules.transformations for c in _conversions(each)),
            replaced=frozenset(e.input for e in rules.transformations if e.strategy == "Replace"),
        )

    def _is_on(self, feature: Feature | None) -> bool:
        if not feature:
            return False
        return (
            bool(feature.enable)
            if self.api_version.endswith("/v1beta1")
            else feature.enable is not False
        )


_DEFAULTS = Configuration()


def is_trusted(namespace: str) -> bool:
    return is_home(namespace, CONTROLLER) or namespace == OPENSHIFT_HOME


def read_configuration(store: Store) -> Configuration:
    """Raises InputError if the ConfigMap cannot be read."""
    maps = [each for each in store.all(CONFIGURATION) if is_trusted(each.metadata.namespace)]
    found = _read(_text(min(maps, key=lambda each: each.metadata.namespace))) if maps else _DEFAULTS
    if isinstance(found, str):
        raise InputError(f"the ConfigMap {CONFIGURATION.only} cannot be read: {found}")
    return found


def configuration(store: Store) -> Configuration:
    """The settings, or the defaults if they cannot be read. Each ClusterQueue then says so."""
    try:
        return read_configuration(store)
    except InputError:
        return _DEFAULTS


def configuration_notices(item: Object) -> Iterator[Notice]:
    if not is_trusted(namespace := item.metadata.namespace):
        problem = f"is not read in the namespace {namespace}; put it in {CONTROLLER}-system"
        yield Notice(problem, CONFIGURATION.only, Level.NOTE)
        return
    if not (text := _text(item)).strip():
        yield Notice(f"has nothing under {KEY}, so it sets nothing", "data", Level.NOTE)
        return
    if isinstance(found := _read(text), str):
        yield Notice(f"cannot be read: {found}", KEY, Level.REFUSED)
        return
    if found.resources.device_class_mappings:
        yield approximated("deviceClassMappings", "a claimed GPU counts as nvidia.com/gpu")
    if found.admission_fair_sharing:
        yield approximated("admissionFairSharing", "past use decays by Gangline's own half-life")


def _text(item: Object) -> str:
    return item.data.get(KEY, "") if isinstance(item, ConfigMapObject) else ""


@lru_cache(maxsize=8)
def _read(text: str) -> Configuration | str:
    """The settings, or what is wrong with them."""
    try:
        data = next(parse_yaml(KEY, text), [None])[0]
        found = read_as(data or {}, Configuration)
        # What is worked out later is tried now, while a mistake can still be told.
        found.menu(())
        label_selector(found.managed_namespaces)
        if waits := found.pods_ready:
            _ = waits.seconds, waits.recovery_seconds
    except InputError as error:
        return str(error)
    return found


def _conversions(rule: Transformation) -> Iterator[Conversion]:
    """The rule in the engine's units, which are thousandths for CPUs alone."""

    def scale(resource: str) -> int:
        return 1000 if resource == CPU else 1

    for output, amount in sorted(rule.outputs.items()):
        per_unit = Fraction(parse_milli(amount) * scale(output), 1000)
        factor = per_unit / scale(rule.input) / scale(rule.multiply_by)
        yield Conversion(rule.input, output, *factor.as_integer_ratio(), rule.multiply_by)
