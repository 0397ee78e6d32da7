"""The "what if" of a comparison: other nodes, other queues, another policy."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.nodes import read_node
from gangline.dialects.core.objects import NodeObject
from gangline.errors import InputError
from gangline.inputs.cluster import POOL, FakeCluster, pool_nodes, read_cluster
from gangline.inputs.documents import read_documents
from gangline.inputs.pools import MAX_NODES, Pool, product_of
from gangline.model import replace
from gangline.model.cards import cards_on
from gangline.model.explanation import listed
from gangline.model.facts import HOSTNAME, Fact, Node, Pod, QueueGone
from gangline.model.policy import DEFAULT_QUEUE, Policy, Queue
from gangline.model.quantity import GPU, counted, format_duration, parse_milli
from gangline.model.quota import REQUESTED_GPUS, by_request, format_meter, resource_and_flavor
from gangline.model.shape import GpuChoice
from gangline.sim.manifests.load import LoadedManifests
from gangline.sim.manifests.source import Manifests
from gangline.sim.scenario import Scenario, node_group

_Fact = TypeVar("_Fact", Node, Queue)


@dataclass(frozen=True)
class Changes:
    """The changes to try, each as the text that was given to its flag."""

    add: Sequence[str] = ()
    lose: Sequence[str] = ()
    queues: Sequence[Path] = ()
    guarantees: Sequence[str] = ()
    caps: Sequence[str] = ()
    policy: dict[str, object] = field(default_factory=dict)
    preemptible: bool = False
    movable: bool = False

    def apply(self, scenario: Scenario) -> list[str]:
        """Change the scenario in place. Returns a phrase for each change."""
        descriptions: list[str] = []
        for text in self.lose:
            descriptions.append(_lose(scenario, text))
        descriptions += [_add(scenario, text) for text in self.add]
        if self.queues:
            descriptions.append(_replace_queues(scenario, self.queues))
        for bound, texts in (("guarantee", self.guarantees), ("cap", self.caps)):
            descriptions += [_set_bound(scenario, bound, text) for text in texts]
        scenario.policy = replace(scenario.policy, **self.policy)
        descriptions += [_in_words(name, scenario.policy) for name in self.policy]
        if self.preemptible:
            scenario.preemptible = True
            descriptions.append("every job preemptible")
        if self.movable:
            scenario.movable = True
            descriptions.append("every job movable")
        if not descriptions:
            raise InputError("say what to change, such as --add 16:H100 or --cap team=8")
        return descriptions


def _present(scenario: Scenario, kind: type[_Fact]) -> dict[str, _Fact]:
    """The nodes or queues that the scenario has at any time, each in its last version."""
    facts = (fact for _, step in scenario.recording.setting for fact in step)
    return {fact.name: fact for fact in facts if isinstance(fact, kind)}


def _possible_nodes(scenario: Scenario) -> dict[str, Node]:
    """The nodes that the scenario has at any time, and those that its pools could add."""
    pooled = {node.name: node for group in scenario.groups for node in group.nodes}
    return pooled | _present(scenario, Node)


def _rewrite(scenario: Scenario, change: Callable[[Fact], Fact | None]) -> None:
    """Replace each fact of the setting with what `change` returns, or drop it for None."""
    for _, facts in scenario.recording.setting:
        facts[:] = filter(None, map(change, facts))


def _lose(scenario: Scenario, text: str) -> str:
    """Remove a node or a rack by its name, or the nodes with LABEL=VALUE. Returns a phrase."""
    key, equals, value = text.rpartition("=")
    lost = {
        node.name
        for node in _possible_nodes(scenario).values()
        if (
            node.labels.get(key) == value
            if equals
            else text in (node.name, node.labels.get(keys.RACK))
        )
    }
    if not lost:
        raise InputError(f"--lose is {text!r}, which is no node, rack or LABEL=VALUE of any node")

    def unless_lost(fact: Fact) -> Fact | None:
        node = fact.name if isinstance(fact, Node) else fact.node if isinstance(fact, Pod) else ""
        return None if node in lost else fact

    _rewrite(scenario, unless_lost)
    for group in scenario.groups:
        group.nodes[:] = (node for node in group.nodes if node.name not in lost)
    for recorded in scenario.recording.gangs:
        if any(task.pod.node in lost for task in recorded.tasks):  # The gang must start again.
            recorded.has_lost_nodes = True
            for task in recorded.tasks:
                task.pod = task.pod.remade()
    return f"{counted(len(lost), 'node')} lost ({text})"


def _add(scenario: Scenario, text: str) -> str:
    """Add the nodes of a cluster file, or enough for GPUS:MODEL. Returns a phrase."""
    present, spare = _possible_nodes(scenario), []
    if asked := re.fullmatch(r"([0-9]{1,7}) *[:x] *([A-Za-z][\w .-]*)", text):
        nodes = list(_nodes_for(asked, present))
    elif Path(text).exists():
        cluster = read_cluster(Path(text))
        nodes, spare = _read(cluster.nodes), _read(cluster.spare_nodes())
        _add_pools(scenario, cluster, {node.name: node for node in (*nodes, *spare)})
        nodes = [_renamed(n, f"{n.name}-new" if n.name in present else n.name) for n in nodes]
    else:
        raise InputError(f"--add is {text!r}; write it like 16:H100, or name a cluster file")
    scenario.recording.setting[0][1].extend(nodes)
    nodes += spare
    gpus = counted(sum(cards_on(node).total for node in nodes), "more GPU")
    models = listed(sorted({node.gpu_model for node in nodes}))
    return f"{'up to ' if spare else ''}{gpus} on {counted(len(nodes), 'node')} ({models})"


def _add_pools(scenario: Scenario, cluster: FakeCluster, nodes: dict[str, Node]) -> None:
    """Add the cluster's pools that grow, given the facts of their nodes by name."""
    present = _possible_nodes(scenario)
    names = {node.labels.get(POOL) for node in present.values()}
    for pool in cluster.growing:
        if pool.name in names or not present.keys().isdisjoint(pool.nodes):
            raise InputError(f"--add has a pool {pool.name}, as the cluster does; rename it")
        scenario.groups.append(node_group(pool, nodes))


def _nodes_for(asked: re.Match[str], present: dict[str, Node]) -> Iterator[Node]:
    """Enough nodes for GPUS:MODEL, like those that have the model if the cluster has any."""
    choice = GpuChoice((f"-{'-'.join(asked[2].upper().split())}-",))
    offering = (n for n in present.values() if n.allocatable.get(GPU) and GPU not in dict(n.slices))
    alike = [node for node in offering if choice.accepts(node.gpu_model)]
    alike = alike or _read(pool_nodes(Pool(1, gpu_model=product_of(asked[2]))))
    like = max(
        alike,
        key=lambda node: (not node.cordoned, -len(node.taints), node.allocatable[GPU], node.name),
    )
    count = -(-int(asked[1]) // like.allocatable[GPU])
    if not 0 < count <= MAX_NODES:
        raise InputError(f"--add is {asked[0]!r}; add from 1 GPU to {MAX_NODES:,} nodes")
    labels = {key: value for key, value in like.labels.items() if key != POOL}  # They never shrink.
    for number in range(len(present), len(present) + count):
        rack = {keys.RACK: f"new-rack-{(number - len(present)) // 8}"}
        node = _renamed(replace(like, labels=labels | rack), f"new-{number}")
        yield replace(node, cordoned=False, cards=0, unhealthy=())


def _read(manifests: Iterable[dict[str, object]]) -> list[Node]:
    return [read_node(msgspec.convert(each, NodeObject)) for each in manifests]


def _renamed(node: Node, name: str) -> Node:
    return replace(node, name=name, labels={**node.labels, HOSTNAME: name})


def _replace_queues(scenario: Scenario, paths: Sequence[Path]) -> str:
    facts = Manifests(LoadedManifests(read_documents(paths))).take_setting()
    if not (queues := {fact.name: fact for fact in facts if isinstance(fact, Queue)}):
        raise InputError(f"{paths[0]} describes no queue")
    _rewrite(
        scenario, lambda f: None if isinstance(f, Queue | QueueGone) and f.name in queues else f
    )
    scenario.recording.setting[0][1].extend(queues.values())
    return f"other settings for {listed(sorted(queues))}"


def _set_bound(scenario: Scenario, bound: str, text: str) -> str:
    name, _, amount = text.rpartition("=")
    if name == DEFAULT_QUEUE and name not in _present(scenario, Queue):
        scenario.recording.setting[0][1].append(Queue(name))
    if name not in (known := _present(scenario, Queue)):
        choices = listed(sorted({*known, DEFAULT_QUEUE}))
        fix = f"there is no queue {name}" if name else "write it as QUEUE=GPUS"
        raise InputError(f"--{bound} is {text!r}; {fix}. The queues are {choices}")
    menu = known[name].menu
    if (menu and menu.groups) or any(
        resource_and_flavor(m)[1] for m in (*known[name].guarantee, *known[name].cap)
    ):
        raise InputError(
            f"{name} counts its quota by flavor; give its changed manifest with --queues"
        )
    gpus = {} if amount == "none" else {GPU: parse_milli(amount)}

    def change(fact: Fact) -> Fact:
        if not isinstance(fact, Queue) or fact.name != name:
            return fact
        others = {m: n for m, n in getattr(fact, bound).items() if m not in (GPU, REQUESTED_GPUS)}
        own = by_request(gpus) if REQUESTED_GPUS in {*fact.guarantee, *fact.cap} else gpus
        return replace(fact, **{bound: others | own})

    _rewrite(scenario, change)
    return (
        f"a {bound} of {format_meter(GPU, gpus[GPU])} for {name}"
        if gpus
        else f"no {bound} for {name}"
    )


def _in_words(name: str, policy: Policy) -> str:
    value = getattr(policy, name)
    if isinstance(value, bool):
        return f"{name} {'on' if value else 'off'}"
    return (
        f"{name.replace('_', ' ')} {format_duration(value) if isinstance(value, float) else value}"
    )
