"""Which of a node's devices meet a pod's claims."""

from collections.abc import Container, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from gangline.model.devices import Claim, Device, Grant, Want

_MOST_WAYS = 4096


class _Ask(NamedTuple):
    """One alternative of a claim's request, with the free devices that could meet it."""

    claim: Claim
    want: Want
    number: int
    choices: list[Device]


def allocate(
    claims: Sequence[Claim], devices: Sequence[Device], taken: Container[object]
) -> tuple[Grant, ...] | None:
    """Devices that meet all the claims, or None.

    Once each request has an alternative and each constraint a value, the rest is a bipartite
    matching.
    """
    requests = [
        [ask for want in wants if (ask := _ask(claim, want, devices, taken))]
        for claim in claims
        for wants in claim.requests
    ]
    for asks in islice((way for each in product(*requests) for way in _agreeing(each)), _MOST_WAYS):
        if (grants := _match(asks)) is not None:
            return grants
    return None


def _ask(
    claim: Claim, want: Want, devices: Sequence[Device], taken: Container[object]
) -> _Ask | None:
    passing = list(filter(want.sieve.passes, devices))
    free = [device for device in passing if device.id not in taken]
    number = want.number or len(passing)
    return _Ask(claim, want, number, free) if 0 < number <= len(free) else None


def _agreeing(asks: Sequence[_Ask], done: int = 0) -> Iterator[Sequence[_Ask]]:
    """Narrow the choices to each value of the next constraint's attribute in turn."""
    claims = dict.fromkeys(ask.claim for ask in asks)
    constraints = [(claim, *each) for claim in claims for each in claim.alike]
    if done == len(constraints):
        yield asks
        return
    claim, attribute, names = constraints[done]

    def is_bound(ask: _Ask) -> bool:
        own = {ask.want.name, ask.want.name.partition("/")[0]}
        return ask.claim is claim and (not names or not own.isdisjoint(names))

    if not (first := next(filter(is_bound, asks), None)):
        yield from _agreeing(asks, done + 1)
        return
    pairs = (pair for device in first.choices for pair in device.attributes if pair[0] == attribute)
    for pair in dict.fromkeys(pairs):
        narrowed = [
            ask._replace(choices=[each for each in ask.choices if pair in each.attributes])
            if is_bound(ask)
            else ask
            for ask in asks
        ]
        if all(len(ask.choices) >= ask.number for ask in narrowed):
            yield from _agreeing(narrowed, done + 1)


def _match(asks: Sequence[_Ask]) -> tuple[Grant, ...] | None:
    owners: dict[Device, int] = {}

    def serve(index: int, tried: set[Device]) -> bool:
        """Take a free device, or one whose owner can be given another."""
        choices = asks[index].choices
        for device in sorted(choices, key=owners.__contains__):
            if device not in tried and owners.get(device) != index:
                tried.add(device)
                if device not in owners or serve(owners[device], tried):
                    owners[device] = index
                    return True
        return False

    if not all(serve(index, set()) for index, ask in enumerate(asks) for _ in range(ask.number)):
        return None
    granted = sorted((index, device.id) for device, index in owners.items())
    return tuple(Grant(asks[i].claim.name, asks[i].want.name, device) for i, device in granted)
