"""The promises, checked the slow and obvious way. This shares no logic with the engine."""

from collections import Counter

from gangline.model.facts import Stage

GPU = "nvidia.com/gpu"


def residents(history):
    """Each pod that takes room, as (pod, node name, devices)."""
    found = []
    for pod in history.pods.values():
        if flight := history.in_flight.get(pod.uid):
            found.append((pod, flight.node, flight.devices))
        elif pod.node and pod.stage not in (Stage.SUCCEEDED, Stage.FAILED):
            found.append((pod, pod.node, pod.devices))
    return found


def violation(pod, name, devices, nodes, others, *, ordered_rules=True):
    """The first rule that placing the pod would break, if any."""
    node, shape = nodes[name], pod.shape
    here = [(other, cards) for other, where, cards in others if where == name]
    if (node.cordoned or node.taints) and not shape.nodes.tolerations:
        return "taint"
    if not _selected(node, shape):
        return "selector"
    if shape.ports and any(other.shape.ports for other, _ in here):
        return "port"
    return _overbooking(node, [*here, (pod, devices)], pod, devices) or _neighbours(
        pod, node, nodes, others, ordered_rules
    )


def _overbooking(node, everyone, pod, devices):
    used, shared = Counter(), Counter()
    for each, cards in everyone:
        used.update(dict(each.shape.requests))
        if share := each.shape.share:
            shared.update(dict.fromkeys(cards, share.mib or share.milli * node.gpu_mib // 1000))
    used[GPU] += len(shared)
    asked = dict(pod.shape.requests) | ({GPU: 1} if pod.shape.share else {})
    for resource in asked:
        if used[resource] > node.allocatable[resource]:
            return resource
    if pod.shape.share:
        is_over = any(shared[card] > node.gpu_mib for card in devices)
        return "card" if len(set(devices)) != pod.shape.share.cards or is_over else None
    taken = {card for each, cards in everyone if each is not pod for card in cards}
    return "card" if len(set(devices) - taken) != asked.get(GPU, 0) else None


def _neighbours(pod, node, nodes, others, ordered_rules):
    placed = [(other, nodes[where]) for other, where, _ in others if where in nodes]

    def beside(other_node, key):
        return key in node.labels and other_node.labels.get(key) == node.labels[key]

    for other, where in placed:
        for owner, target in ((pod, other), (other, pod)):
            for term in owner.shape.terms:
                if term.anti and not term.weight and _is(target, term) and beside(where, term.key):
                    return "anti-affinity"
    if not ordered_rules:
        return None
    for term in pod.shape.terms:
        if not term.anti:
            friends = [at for other, at in placed if _is(other, term) and term.key in at.labels]
            first = not friends and _is(pod, term) and term.key in node.labels
            if not first and not any(beside(at, term.key) for at in friends):
                return "affinity"
    for spread in pod.shape.spreads:
        zones = Counter({n.labels[spread.key]: 0 for n in nodes.values() if spread.key in n.labels})
        for other, at in placed:
            if _is(other, spread) and not other.terminating and spread.key in at.labels:
                zones[at.labels[spread.key]] += 1
        if spread.key not in node.labels:
            return "spread"
        if zones[node.labels[spread.key]] + _is(pod, spread) - min(zones.values()) > 1:
            return "spread"
    return None


def _selected(node, shape):
    wanted = [each for terms in shape.nodes.selectors for each in terms[0]]
    return all(node.labels.get(each.key) in each.values for each in wanted)


def _is(pod, rule):
    (wanted,) = rule.selector.labels
    return pod.labels.get(wanted.key) in wanted.values


def is_whole(gang, members):
    """Whether these pods meet the minimums, leaving aside the roles that come late."""
    roles = Counter(pod.role for pod in members)
    late = sum(max(0, role.minimum - roles[role.name]) for role in gang.roles if role.late)
    enough = all(role.late or roles[role.name] >= role.minimum for role in gang.roles)
    return enough and len(members) + late >= gang.minimum


def could_fit(pods, nodes, others):
    """Whether any assignment, in this order, places all of these whole-GPU pods."""
    if not pods:
        return True
    pod = pods[0]
    devices = tuple(object() for _ in range(dict(pod.shape.requests).get(GPU, 0)))
    return any(
        not violation(pod, name, devices, nodes, others)
        and could_fit(pods[1:], nodes, [*others, (pod, name, devices)])
        for name in nodes
    )
