"""Node affinity for the GPU models that a pod accepts, on nodes that do not exist yet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gangline.dialects.core.nodes import GPU_MEMORY, GPU_PRODUCT
from gangline.dialects.gpus.clouds import KnownModel, known_models
from gangline.model.facts import GrowablePool, Node
from gangline.model.selectors import NodeSelector, Operator, Requirement, Selector
from gangline.model.shape import GpuChoice, NodeRules

_ANY_NODE: NodeSelector = ((),)


class ModelLabels:
    """The labels by which each GPU model is known: to the clouds, and in this cluster."""

    def __init__(self, pools: Iterable[GrowablePool]) -> None:
        self._models = dict.fromkeys(known_models())
        for pool in pools:
            self.see(pool.template)

    def see(self, node: Node) -> None:
        """Remember a node's product label, which a pool may go on using at zero nodes."""
        if node.gpu_model and (product := node.labels.get(GPU_PRODUCT)):
            self._models[KnownModel(node.gpu_model, node.gpu_mib, ((GPU_PRODUCT, product),))] = None

    def selector_for(self, rules: NodeRules) -> NodeSelector:
        """The nodes whose GPUs these rules accept."""
        choice = rules.gpus or GpuChoice()

        def is_accepted(model: KnownModel) -> bool:
            is_listed = not rules.gpu_models or model.product in rules.gpu_models
            return is_listed and choice.accepts(model.product) and model.mib >= choice.min_mib

        if not (rules.gpu_models or choice.wanted or choice.min_mib):
            shunned = (each for each in self._models if not is_accepted(each))
            return (tuple(_by_key(shunned, Operator.NOT_IN)),) if choice.shunned else _ANY_NODE
        terms = [(each,) for each in _by_key(filter(is_accepted, self._models), Operator.IN)]
        return (*terms, *_for_unknown_models(rules, choice, has_known=bool(terms)))


def _by_key(models: Iterable[KnownModel], operator: Operator) -> Iterator[Requirement]:
    values: defaultdict[str, set[str]] = defaultdict(set)
    for key, value in (label for model in models for label in model.labels):
        values[key].add(value)
    return (Requirement(key, operator, tuple(sorted(values[key]))) for key in sorted(values))


def _for_unknown_models(
    rules: NodeRules, choice: GpuChoice, *, has_known: bool
) -> Iterator[Selector]:
    """What feature discovery's labels can tell of a model that has never been seen."""
    names = rules.gpu_models or tuple(name.strip("-") for name in choice.wanted)
    if not names and not choice.shunned:
        yield (Requirement(GPU_MEMORY, Operator.GT, (str(choice.min_mib - 1),)),)
    elif names and not has_known and not choice.min_mib:
        yield (Requirement(GPU_PRODUCT, Operator.IN, names),)
