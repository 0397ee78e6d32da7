"""A kubelet's admission of pods. It adds up requests itself, and so catches overbooking."""

from collections import Counter
from collections.abc import Iterable

from gangline.model.facts import Node
from gangline.model.selectors import NODE_NAME, Effect, matches, tolerates
from gangline.model.shape import Shape


def refusal(node: Node, shape: Shape, admitted: Iterable[Shape]) -> tuple[str, str] | None:
    """The reason and message with which a kubelet would reject the pod."""
    used: Counter[str] = Counter()
    for other in admitted:
        used.update(dict(other.requests))
        if any(port.clashes(taken) for port in shape.ports for taken in other.ports):
            return "NodePorts", "a host port that it asks for is in use"
    for resource, amount in shape.requests:
        capacity = node.allocatable.get(resource, 0)
        if used[resource] + amount > capacity:
            # A device plugin refuses before the kubelet's own check is reached.
            is_device = "/" in resource and capacity
            return (
                "UnexpectedAdmissionError" if is_device else f"OutOf{resource}",
                f"not enough {resource}: requested {amount}, used {used[resource]} of {capacity}",
            )
    labels = {**node.labels, NODE_NAME: node.name}
    if not all(any(matches(term, labels) for term in terms) for terms in shape.nodes.selectors):
        return "NodeAffinity", "the node does not match its selector or affinity"
    for taint in node.taints:
        if taint.effect is Effect.NO_EXECUTE and not tolerates(shape.nodes.tolerations, taint):
            return "TaintToleration", f"it does not tolerate the taint {taint}"
    return None
