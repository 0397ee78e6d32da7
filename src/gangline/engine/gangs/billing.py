"""Works out what each gang, and each namespace's other GPU pods, are charged."""

from collections import Counter

from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import (
    Bill,
    ChargeKey,
    Charges,
    at_least,
    charge_for,
    charge_key,
    charge_of,
    floor_of,
    pod_charge,
    unplaced,
)
from gangline.model.quantity import GPU
from gangline.model.quota import JOBS


class Billing:
    def __init__(self, ledger: Ledger, queues: Queues, charges: Charges) -> None:
        self._ledger, self._queues, self._charges = ledger, queues, charges
        self._foreign: dict[str, tuple[str, ChargeKey]] = {}
        self._by_namespace: dict[str, Counter[ChargeKey]] = {}

    def bill_gang(self, state: GangState) -> None:
        bookings = self._ledger.bookings_of(state)
        if not bookings and not state.holds:
            self._charges.set(state.key, None)
            return
        leaving = []
        if state.stopping or len(bookings) > len(state.placed):
            leaving = [booking for booking in bookings if state.is_leaving(booking.pod)]
            bookings = [booking for booking in bookings if not state.is_leaving(booking.pod)]
        sorts = Counter(map(charge_key, bookings + state.holds))
        for pod in state.owed:
            sorts[unplaced(pod.shape)] += 1
        staying = charge_for(sorts) | ({JOBS: 1} if sorts else {})
        if state.gang.floor and sorts:
            staying = at_least(staying, floor_of(state.gang))
        self._charges.set(state.key, Bill(state.terms.user_account, staying, charge_of(leaving)))

    def bill_foreign(self, uids: list[str]) -> None:
        namespaces = set()
        for uid in uids:
            if old := self._foreign.pop(uid, None):
                self._by_namespace[old[0]][old[1]] -= 1
                namespaces.add(old[0])
            booking = self._ledger.bookings.get(uid)
            if booking and not booking.pod.gang and pod_charge(charge_key(booking)).get(GPU):
                namespace, sort = self._foreign[uid] = booking.pod.namespace, charge_key(booking)
                if namespace not in self._by_namespace:
                    self._by_namespace[namespace] = Counter()
                self._by_namespace[namespace][sort] += 1
                namespaces.add(namespace)
        for namespace in namespaces:
            if sorts := +self._by_namespace.pop(namespace):
                self._by_namespace[namespace] = sorts
            self._charges.set(
                namespace, Bill(self._queues.namespace_account(namespace), charge_for(sorts))
            )
