"""Keeps bookings and gangs in step with the facts about pods."""

from collections.abc import Collection, Iterable

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.placement.locality import localised
from gangline.engine.quota.tree import Queues
from gangline.model import replace
from gangline.model.devices import Grant
from gangline.model.facts import BindFailed, Gang, GangKey, Node, Pod, undeclared
from gangline.model.quantity import GPU
from gangline.model.shape import Shape

_NO_GRANTS: tuple[Grant, ...] = ()


class Ledger:
    """Pods are known by UID, so a new pod with an old name is never mistaken for the old one."""

    def __init__(self, cluster: Cluster, queues: Queues) -> None:
        self.gangs: dict[GangKey, GangState] = {}
        self.nominated: set[str] = set()
        """Gangs that had a claim on room before this engine began, as `str` shows their keys."""
        self._cluster, self._queues = cluster, queues
        self._pods: dict[str, Pod] = {}
        self.bookings: dict[str, Booking] = {}
        self._changed: dict[GangKey, GangState] = {}
        self._foreign: set[str] = set()
        """The pods of other schedulers whose bookings have changed."""

    @property
    def has_changes(self) -> bool:
        return bool(self._changed or self._foreign)

    def bookings_of(self, state: GangState) -> list[Booking]:
        return [self.bookings[uid] for uid in state.pods if uid in self.bookings]

    def pod(self, uid: str) -> Pod | None:
        return self._pods.get(uid)

    def is_leaving(self, pod: Pod) -> bool:
        return self.gangs[pod.gang].is_leaving(pod) if pod.gang else pod.terminating

    def set_node(self, node: Node) -> None:
        host = self._cluster.host(node.name)
        if _what_pods_notice(host.node) != _what_pods_notice(node):
            self._touch_pods(booking.pod for booking in host.bookings)
        self._cluster.set_node(node)

    def remove_node(self, name: str) -> None:
        self._touch_pods(booking.pod for booking in self._cluster.host(name).bookings)
        self._cluster.remove_node(name)

    def set_pod(self, pod: Pod) -> None:
        old, state = self._pods.get(pod.uid), pod.gang and self.gangs.get(pod.gang)
        if state and state.gang.localities:
            pod = localised(state.gang, pod)
        if old and pod == old:
            return
        self._pods[pod.uid] = pod
        if not old:
            self._cluster.demand.see(pod.shape)
        if state and old and pod.node and pod.tenure.queue and not old.node:
            booking = self.bookings.get(pod.uid)
            if not booking or booking.host.name != pod.node:
                state.strays.add(pod.uid)
        if old or pod.node:
            self._rebook(self._flavored(pod))
        if old and old.gang and old.gang != pod.gang:
            self._state(old.gang).remove_pod(old.uid, moved=True)
        if pod.gang:
            self._state(pod.gang).set_pod(pod, booked=pod.uid in self.bookings)
        if pod.gang and not old and pod.terminating and pod.tenure.evicted_for:
            self.nominated.add(pod.tenure.evicted_for)
            self.gangs[pod.gang].evicted_for = pod.tenure.evicted_for
        if not pod.gang or (old and not old.gang):
            self._foreign.add(pod.uid)

    def remove_pod(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            self._unbook(uid)
            if pod.gang:
                self._state(pod.gang).remove_pod(uid)
            else:
                self._foreign.add(uid)

    def retract(self, uid: str) -> None:
        """As if the pod had never been seen. Only before any gang is declared."""
        if not (pod := self._pods.pop(uid, None)):
            return
        self._unbook(uid)
        self._cluster.demand.retract(pod.shape)
        self._foreign.discard(uid)
        if pod.gang:
            (state := self.gangs[pod.gang]).remove_pod(uid, moved=True)
            if not state.pods:
                del self.gangs[pod.gang], self._changed[pod.gang]

    def unbind(self, failure: BindFailed) -> None:
        pod = self._pods.get(failure.uid)
        if pod and pod.gang and not pod.node and pod.uid in self.bookings:
            self.take_back(pod.uid)
            self.gangs[pod.gang].back_off(pod, failure.message, failure.at)

    def take_back(self, uid: str) -> None:
        pod = self._pods[uid]
        assert pod.gang
        self._unbook(uid)
        self._state(pod.gang).set_pod(pod, booked=False)

    def cancel_stop(self, uids: Collection[str], gang: GangKey | None, until: float) -> None:
        """The pods stay after all, so whoever waited for them must plan again."""
        if gang in self.gangs:
            self._state(gang).revoked = False
        for pod in filter(None, map(self._pods.get, uids)):
            if pod.gang:
                state = self._state(pod.gang)
                state.cancel_stop(pod, booked=pod.uid in self.bookings)
                state.spared_until = until
        for state in self.gangs.values():
            if state.awaited and not state.awaited.isdisjoint(uids):
                self._state(state.key).awaited = set()

    def declare(self, gang: Gang) -> None:
        if gang.key not in self.gangs or self.gangs[gang.key].gang != gang:
            state = self._state(gang.key)
            has_moved = state.gang.localities != gang.localities
            state.declare(gang)
            for uid in list(state.pods) if has_moved else ():
                self.set_pod(localised(gang, self._pods[uid]))

    def undeclare(self, key: GangKey) -> None:
        if key in self.gangs:
            state = self._state(key)
            was = state.gang  # Its pods may run on, and are owed the same treatment.
            kept = {"priority": was.priority, "terms": was.terms, "localities": was.localities}
            state.declare(replace(undeclared(key), **kept))

    def flavor(self, state: GangState) -> None:
        """Bring its bookings in line with its queue's flavors, which may have changed."""
        for booking in self.bookings_of(state):
            self._rebook(self._flavored(self._pods[booking.pod.uid]))
        state.keep_flavors(self.bookings_of(state))

    def adopt(self, state: GangState, bookings: list[Booking]) -> None:
        """Record the bookings that a pass made for pods, ahead of their binds."""
        for booking in bookings:
            self.bookings[booking.pod.uid] = booking
            state.place(booking.pod)

    def touch(self, keys: Iterable[GangKey]) -> None:
        self._changed.update((key, self.gangs[key]) for key in keys if key in self.gangs)

    def touch_all(self) -> None:
        self.touch(self.gangs)
        self._touch_pods(booking.pod for booking in self.bookings.values())

    def touch_namespace(self, namespace: str) -> None:
        self._touch_pods(pod for pod in self._pods.values() if pod.namespace == namespace)

    def take_foreign(self) -> list[str]:
        uids, self._foreign = list(self._foreign), set()
        return uids

    def take_changed(self) -> list[GangState]:
        """The gangs that changed since the last call. This is the last sight of any that ended."""
        states = [self.gangs[key] for key in sorted(self._changed)]
        self._changed.clear()
        for state in states:
            self._retain_shapes(state)
            if not state.pods and state.gang.blocker == undeclared(state.key).blocker:
                del self.gangs[state.key]
        return states

    def _touch_pods(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if pod.gang:
                self._state(pod.gang)
            else:
                self._foreign.add(pod.uid)

    def _retain_shapes(self, state: GangState) -> None:
        """Have selectors counted for as long as the gang may want to place pods that use them."""
        wanted: set[Shape] = state.shapes_with_selectors()
        for shape in wanted - state.retained:
            self._cluster.pod_index.retain(shape)
        for shape in state.retained - wanted:
            self._cluster.pod_index.drop(shape)
        state.retained = wanted

    def _state(self, key: GangKey) -> GangState:
        """The gang, which the caller is about to change."""
        state = self._changed.get(key)
        if not state:
            state = self.gangs.get(key) or GangState(key, self._queues.terms_of(Gang(key)))
            self._changed[key] = self.gangs[key] = state
        return state

    def _flavored(self, pod: Pod) -> Pod:
        state = self.gangs.get(pod.gang) if pod.gang else None
        if not state or not state.terms.menu or pod.finished:
            return pod
        return state.flavored(pod, self._cluster.host(pod.node).node.labels if pod.node else None)

    def _rebook(self, pod: Pod) -> None:
        booking = self.bookings.get(pod.uid)
        # Until the bind is confirmed, facts show the pod without its node.
        node = pod.node or (booking.host.name if booking else None)
        if node is None or pod.finished:
            self._unbook(pod.uid)
            return
        devices, grants = pod.devices, _NO_GRANTS
        if booking and booking.host.name == node:
            devices = devices or booking.devices
            wanted = {each.name for each in pod.shape.claims.wanted} if pod.shape.claims else ()
            grants = tuple(each for each in booking.grants if each.claim in wanted)
            if devices == booking.devices and _takes_same_room(pod, booking.pod):
                booking.pod = pod
                return
        self._unbook(pod.uid)
        self.bookings[pod.uid] = self._cluster.book(pod, self._cluster.host(node), devices, grants)

    def _unbook(self, uid: str) -> None:
        if booking := self.bookings.pop(uid, None):
            self._cluster.release(booking)


def _what_pods_notice(node: Node) -> object:
    return node.gpu_model, node.gpu_mib, node.slices, node.closes, node.allocatable.get(GPU)


def _takes_same_room(one: Pod, other: Pod) -> bool:
    return (one.shape, one.labels, one.terminating) == (
        other.shape,
        other.labels,
        other.terminating,
    )
