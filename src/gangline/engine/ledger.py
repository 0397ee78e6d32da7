"""Keeps bookings and gangs in step with the facts about pods."""

from collections.abc import Iterable

from gangline.engine.cluster import Cluster
from gangline.engine.gang import GangState, undeclared
from gangline.engine.host import Booking
from gangline.model.facts import BindFailed, Gang, GangKey, Pod
from gangline.model.shape import Shape


class Ledger:
    """Pods are known by UID, so a new pod with an old name is never mistaken for the old one."""

    def __init__(self, cluster: Cluster) -> None:
        self.gangs: dict[GangKey, GangState] = {}
        self._cluster = cluster
        self._pods: dict[str, Pod] = {}
        self._bookings: dict[str, Booking] = {}
        self._changed: dict[GangKey, GangState] = {}

    def set_pod(self, pod: Pod) -> None:
        old = self._pods.get(pod.uid)
        if old and pod == old:
            return
        self._pods[pod.uid] = pod
        if old or pod.node:
            self._rebook(pod)
        if old and old.gang and old.gang != pod.gang:
            self._state(old.gang).remove_pod(old.uid, moved=True)
        if pod.gang:
            self._state(pod.gang).set_pod(pod, booked=pod.uid in self._bookings)

    def remove_pod(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            self._unbook(uid)
            if pod.gang:
                self._state(pod.gang).remove_pod(uid)

    def unbind(self, failure: BindFailed) -> None:
        pod = self._pods.get(failure.uid)
        if pod and pod.gang and not pod.node and pod.uid in self._bookings:
            self._unbook(pod.uid)
            state = self._state(pod.gang)
            state.set_pod(pod, booked=False)
            state.back_off(pod, failure.message, failure.at)

    def declare(self, gang: Gang) -> None:
        if gang.key not in self.gangs or self.gangs[gang.key].gang != gang:
            self._state(gang.key).gang = gang

    def undeclare(self, key: GangKey) -> None:
        if key in self.gangs:
            self._state(key).gang = undeclared(key)

    def adopt(self, state: GangState, bookings: list[Booking]) -> None:
        """Record the bookings that a pass made for pods, ahead of their binds."""
        for booking in bookings:
            self._bookings[booking.pod.uid] = booking
            state.place(booking.pod)

    def touch(self, keys: Iterable[GangKey]) -> None:
        self._changed.update((key, self.gangs[key]) for key in keys if key in self.gangs)

    def take_changed(self) -> list[GangState]:
        """The gangs that changed since the last call. This is the last sight of any that ended."""
        states = [self.gangs[key] for key in sorted(self._changed)]
        self._changed.clear()
        for state in states:
            self._retain_shapes(state)
            if not state.pods and state.gang == undeclared(state.key):
                del self.gangs[state.key]
        return states

    def _retain_shapes(self, state: GangState) -> None:
        """Have selectors counted for as long as the gang may want to place pods that use them."""
        wanted: set[Shape] = state.shapes_with_selectors()
        for shape in wanted - state.retained:
            self._cluster.neighbours.retain(shape)
        for shape in state.retained - wanted:
            self._cluster.neighbours.drop(shape)
        state.retained = wanted

    def _state(self, key: GangKey) -> GangState:
        """The gang, which the caller is about to change."""
        state = self._changed.get(key)
        if not state:
            state = self._changed[key] = self.gangs[key] = self.gangs.get(key) or GangState(key)
        return state

    def _rebook(self, pod: Pod) -> None:
        booking = self._bookings.get(pod.uid)
        # Until the bind is confirmed, facts show the pod without its node.
        node = pod.node or (booking.host.name if booking else None)
        if node is None or pod.finished:
            self._unbook(pod.uid)
            return
        devices = pod.devices
        if booking and booking.host.name == node:
            devices = devices or booking.devices
            if devices == booking.devices and _takes_same_room(pod, booking.pod):
                booking.pod = pod
                return
        self._unbook(pod.uid)
        self._bookings[pod.uid] = self._cluster.book(pod, self._cluster.host(node), devices)

    def _unbook(self, uid: str) -> None:
        if booking := self._bookings.pop(uid, None):
            self._cluster.release(booking)


def _takes_same_room(one: Pod, other: Pod) -> bool:
    return (one.shape, one.labels, one.terminating) == (
        other.shape,
        other.labels,
        other.terminating,
    )
