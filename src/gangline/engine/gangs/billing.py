"""Works out what each gang, and each namespace's other GPU pods, are charged."""

from collections import Counter
from collections.abc import Iterable

from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.states import Stopping
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import (
    Bill,
    ChargeKey,
    Charges,
    at_least,
    charge_for,
    charge_key,
    charge_of,
    counted,
    floor_of,
    less,
    pod_charge,
    unplaced,
)
from gangline.model.accelerators import all_milli
from gangline.model.quota import JOBS, NO_CHARGE


class Billing:
    """Turns bookings into bills, and posts them to the accounts."""

    def __init__(self, ledger: Ledger, queues: Queues, charges: Charges) -> None:
        self._ledger, self._queues, self._charges = ledger, queues, charges
        self._foreign: dict[str, tuple[str, ChargeKey]] = {}
        self._by_namespace: dict[str, Counter[ChargeKey]] = {}

    def bill_gang(self, gang: GangState) -> None:
        bookings = self._ledger.bookings_of(gang)
        if not bookings and not gang.held:
            self._charges.set(gang.key, None)
            return
        leaving = []
        if isinstance(gang.state, Stopping) or len(bookings) > len(gang.members.placed):
            leaving = [booking for booking in bookings if gang.is_leaving(booking.pod)]
            bookings = [booking for booking in bookings if not gang.is_leaving(booking.pod)]
        in_quota = [unplaced(pod.shape) for pod in gang.holds.in_quota]
        keys = counted([*map(charge_key, bookings + gang.held), *in_quota])
        staying = charge_for(keys) | ({JOBS: 1} if keys else {})
        if gang.spec.floor and keys:
            staying = at_least(staying, floor_of(gang.spec))
        going = charge_of(leaving) if leaving else NO_CHARGE
        if gang.transit:  # A moved gang has two places, and pays for one.
            going = less(going, staying)
        self._charges.set(gang.key, Bill(gang.terms.user_account, staying, going))

    def bill_foreign(self, uids: Iterable[str]) -> None:
        """Bill anew the namespaces of these pods of other schedulers. Only GPU pods count."""
        namespaces = set()
        for uid in uids:
            if old := self._foreign.pop(uid, None):
                self._by_namespace[old[0]][old[1]] -= 1
                namespaces.add(old[0])
            booking = self._ledger.bookings.get(uid)
            if booking and not booking.pod.gang and all_milli(pod_charge(charge_key(booking))):
                namespace, key = self._foreign[uid] = booking.pod.namespace, charge_key(booking)
                if namespace not in self._by_namespace:
                    self._by_namespace[namespace] = Counter()
                self._by_namespace[namespace][key] += 1
                namespaces.add(namespace)
        for namespace in namespaces:
            if keys := +self._by_namespace.pop(namespace):
                self._by_namespace[namespace] = keys
            self._charges.set(
                namespace, Bill(self._queues.namespace_account(namespace), charge_for(keys))
            )
