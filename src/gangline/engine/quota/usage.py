"""What pods are charged, and the bills that keep the accounts in step with the bookings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from gangline.engine.changes import Changes
from gangline.engine.cluster.node import Booking
from gangline.engine.cluster.table import Table
from gangline.engine.quota.account import Account
from gangline.engine.quota.spending import Spending
from gangline.model import replace
from gangline.model.accelerators import all_milli
from gangline.model.facts import Gang
from gangline.model.quantity import ATTACHMENTS, GPU
from gangline.model.quota import MILLI, NO_CHARGE, REQUESTED_GPUS, Charge, flavor_meter, model_meter
from gangline.model.shape import Resources, Shape

ChargeKey: TypeAlias = tuple[Shape, str, int, Resources]
"""All that a pod's charge depends on: its shape, and the model, MiB and slices of its cards."""

_WHOLE = GPU, MILLI


class Bill(NamedTuple):
    """What one gang, or one namespace's other pods, are charged."""

    user_account: Account
    staying: Charge = {}
    leaving: Charge = {}


class Charges:
    """The current bill of each payer, which is a gang or a namespace."""

    def __init__(self, changes: Changes, spending: Spending) -> None:
        self._bills: dict[object, Bill] = {}
        self._changes, self._spending = changes, spending

    def bill(self, payer: object) -> Bill | None:
        return self._bills.get(payer)

    def bills(self) -> Iterable[Bill]:
        return self._bills.values()

    def set(self, payer: object, bill: Bill | None) -> None:
        """Replace a payer's bill, and post the difference to its accounts."""
        old = self._bills.pop(payer, None)
        if bill and (bill.staying or bill.leaving):
            self._bills[payer] = bill
        else:
            bill = None
        if old != bill:
            if old:
                self._post(old, -1)
            if bill:
                self._post(bill, 1)

    def _post(self, bill: Bill, sign: int) -> None:
        user_account, usage = bill.user_account, self._changes.usage
        user_account.add(bill.staying, sign)
        if bill.leaving:
            user_account.add(bill.leaving, sign, leaving=True)
        if user_account.tabs:
            gpus = all_milli(bill.staying) + all_milli(bill.leaving)
            self._spending.post(user_account.tabs, sign * gpus)
        for account in user_account.bounds if user_account.limited else ():
            if account.limits:
                usage[account] = sign < 0 or usage.get(account, False)

    def lifted(self, payer: object) -> AbstractContextManager[None]:
        """For a moment, let the accounts be as if the payer's pods that stay were not there."""
        bill = self._bills.get(payer)
        return uncharged([(bill.user_account, bill.staying)] if bill else [])


@contextmanager
def uncharged(charges: list[tuple[Account, Charge]]) -> Iterator[None]:
    """For a moment, take these charges off their accounts."""
    for account, charge in charges:
        account.add(charge, -1)
    try:
        yield
    finally:
        for account, charge in charges:
            account.add(charge)


def charge_key(booking: Booking) -> ChargeKey:
    spec = booking.node.spec
    return booking.pod.shape, spec.gpu_model, spec.gpu_mib, spec.slices


def unplaced(shape: Shape, card_mib: int = 0) -> ChargeKey:
    """The key to the charge of a pod that has no node."""
    return shape, "", card_mib, ()


def cheapest(table: Table, shape: Shape) -> ChargeKey:
    """The key to a pod's least possible charge: on the largest card, with the thinnest slices."""
    if not (table.thinnest_slices or shape.asks):
        return shape, "", table.largest_card_mib, ()
    takes_slices = shape.nodes.gpus and shape.nodes.gpus.slices
    slices = (each for each in table.thinnest_slices.items() if takes_slices or each[0] != GPU)
    card_mib = table.largest_card_mib
    if card_mib and any(ask.card_milli for ask in shape.asks):
        card_mib = int(table.card_mib[table.card_mib > 0].min())  # A part costs least there.
    return shape, "", card_mib, tuple(slices)


def charge_of(bookings: Iterable[Booking]) -> dict[str, int]:
    return charge_for(counted(map(charge_key, bookings)))


def counted(keys: Iterable[ChargeKey]) -> dict[ChargeKey, int]:
    """Like a `Counter`, which takes longer to make than most gangs take to count."""
    counts: dict[ChargeKey, int] = {}
    for key in keys:
        counts[key] = counts.get(key, 0) + 1
    return counts


def charge_for(counts: Mapping[ChargeKey, int]) -> dict[str, int]:
    charge: dict[str, int] = {}
    paid: set[str] = set()
    for each in counts.items():
        for key, pods in _paying_once(*each, paid) if each[0][0].claims else (each,):
            for meter, amount in pod_charge(key).items():
                charge[meter] = charge.get(meter, 0) + pods * amount
    return charge


def _paying_once(key: ChargeKey, pods: int, paid: set[str]) -> list[tuple[ChargeKey, int]]:
    """Split equal pods into the one that pays for their shared claims, and the others."""
    shape, cards = key[0], key[1:]
    if not (claims := shape.claims) or not claims.shared:
        return [(key, pods)]
    due = tuple(each for each in claims.shared if each[0] not in paid)
    paid.update(name for name, _ in due)
    first, rest = (replace(shape, claims=replace(claims, shared=each)) for each in (due, ()))
    return [((first, *cards), 1), ((rest, *cards), pods - 1)]


def combined(*charges: Charge) -> dict[str, int]:
    total: defaultdict[str, int] = defaultdict(int)
    for charge in charges:
        for meter, amount in charge.items():
            total[meter] += amount
    return dict(total)


@lru_cache(maxsize=8192)
def pod_charge(key: ChargeKey) -> Charge:
    shape, model, card_mib, slices = key
    if shape.quota_of:
        return pod_charge(unplaced(shape.quota_of, card_mib))
    charge = {each: n for each, n in shape.charged if not each.startswith(ATTACHMENTS)}
    if share := shape.share:
        charge[GPU] = share.cards * share.part_of(card_mib)
    elif gpus := sum(
        charge.get(each, 0) * milli for each, milli in dict([_WHOLE, *slices]).items()
    ):
        charge[GPU] = gpus
    if shape.claims and shape.claims.milli:
        charge[GPU] = charge.get(GPU, 0) + shape.claims.milli
    if model and GPU in charge:
        charge[model_meter(model)] = charge[GPU]
    if gpus := _requested_gpus(shape, card_mib):
        charge[REQUESTED_GPUS] = gpus
    requested = charge | {ask.resource: ask.requested for ask in shape.asks} | {GPU: gpus}
    charge |= {ask.resource: ask.on(card_mib) for ask in shape.asks if ask.resource != GPU}
    return charge | {flavor_meter(r, flavor): requested.get(r, 0) for r, flavor in shape.flavors}


def room_of(shape: Shape, card_mib: int) -> Charge:
    """What a pod takes of a node, in the units of a charge."""
    if shape.quota_of:
        return NO_CHARGE
    return pod_charge(
        unplaced(replace(shape, uncharged=()) if shape.uncharged else shape, card_mib)
    )


def _requested_gpus(shape: Shape, card_mib: int) -> int:
    """The thousandths that a pod counts for where each requested unit of GPU is one.

    A share or a claim that requests no unit counts as its part, or it would be a way round a limit.
    """
    units = max([shape.request(GPU), *(ask.requested for ask in shape.asks if ask.resource == GPU)])
    part = shape.share.cards * shape.share.part_of(card_mib) if shape.share else 0
    return max(units * MILLI, part) + (shape.claims.milli if shape.claims else 0)


def floor_of(gang: Gang) -> Charge:
    """The least that a gang is charged, whatever its pods ask for."""
    return pod_charge(unplaced(Shape(gang.floor))) if gang.floor else NO_CHARGE


def at_least(charge: Charge, floor: Charge) -> dict[str, int]:
    return {**charge, **{meter: max(n, charge.get(meter, 0)) for meter, n in floor.items()}}


def less(charge: Charge, credit: Charge) -> dict[str, int]:
    """What is left of a charge after a credit."""
    return {m: left for m, n in charge.items() if (left := n - credit.get(m, 0)) > 0}
