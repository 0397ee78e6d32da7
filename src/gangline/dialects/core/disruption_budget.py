"""PodDisruptionBudgets, as facts."""

from contextlib import suppress

from msgspec import field

from gangline.dialects.core.constraints import label_selector
from gangline.dialects.core.objects import Fields, Kind, LabelSelector, Object
from gangline.dialects.core.store import Store
from gangline.errors import InputError
from gangline.model.facts import Budget, BudgetGone, Count


class BudgetSpec(Fields):
    """A PodDisruptionBudget's `spec`."""

    selector: LabelSelector | None = None
    min_available: int | str = 0
    max_unavailable: int | str | None = None


class BudgetStatus(Fields):
    """A PodDisruptionBudget's `status`."""

    expected_pods: int = 0


class BudgetObject(Object):
    """A PodDisruptionBudget."""

    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", BudgetObject)


def read_budget(item: BudgetObject) -> Budget:
    """The budget as a fact. Raises InputError for what the API server would have refused."""
    meta, spec = item.metadata, item.spec
    most = None if spec.max_unavailable is None else _count(spec.max_unavailable)
    selector = label_selector(spec.selector)
    least = _count(spec.min_available)
    return Budget(meta.namespace, meta.name, selector, least, most, item.status.expected_pods)


def _count(value: int | str) -> Count:
    digits = str(value).removesuffix("%")
    if not digits.isascii() or not digits.isdecimal() or len(digits) > 10:
        raise InputError(f"{value!r} is not a number of pods; write it like 2 or 50%", value=value)
    return Count(int(digits), percent=digits != str(value))


def budget_fact(namespace: str, name: str, store: Store) -> Budget | BudgetGone:
    item = store.get(BUDGET, (namespace, name), Object)
    if not item:
        return BudgetGone(namespace, name)
    with suppress(InputError):
        if isinstance(item, BudgetObject):
            return read_budget(item)
    return protecting_all(namespace, name)


def protecting_all(namespace: str, name: str) -> Budget:
    """Stands for a budget that is unreadable or unlisted, and so could mean anything."""
    return Budget(namespace, name, (), max_unavailable=Count(0))
