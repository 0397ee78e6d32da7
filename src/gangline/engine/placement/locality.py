"""A gang's localities, as affinity among its own pods.

The pods that must stay together get a label that no real pod can have, and a term that selects it.
So holds, repairs, wake-ups, reservations and preemption keep to a domain with no rule of their own.
"""

from functools import lru_cache

from gangline.model import replace
from gangline.model.facts import Gang, GangKey, Locality, Pod
from gangline.model.selectors import Operator, PodSelector, Requirement, Scope
from gangline.model.shape import MARK, PodTerm, Shape, intern

_EVERYWHERE = (Scope((), ()),)
_ALONE = f"{MARK}alone"
_PREFERENCE = 100


def localised(gang: Gang, pod: Pod) -> Pod:
    """The pod with the labels and terms of its gang's localities, in place of any earlier ones."""
    labels = {key: value for key, value in pod.labels.items() if not key.startswith(MARK)}
    shape, marks = _marked(gang.key, gang.localities, pod.shape, pod.role, _parts(gang, pod))
    return replace(pod, shape=shape, labels=labels | marks)


def _parts(gang: Gang, pod: Pod) -> tuple[int, ...]:
    return tuple(each.size and pod.rank // each.size for each in gang.localities)


@lru_cache(maxsize=1024)
def _marked(
    gang: GangKey, localities: tuple[Locality, ...], shape: Shape, role: str, parts: tuple[int, ...]
) -> tuple[Shape, dict[str, str]]:
    terms, marks = [term for term in shape.terms if not term.is_locality], dict[str, str]()
    groups = [*dict.fromkeys(each.members for each in localities)]
    for each, part in zip(localities, parts, strict=True):
        if (each.roles and role not in each.roles) or (each.gpus_only and not shape.nodes.gpus):
            continue
        number = groups.index(each.members)
        key, name = f"{MARK}{number}", "/".join((*gang, str(number), str(part)))
        marks[key] = name
        # Pods that are on their way out must not decide where the next run goes.
        own = PodSelector((Requirement(key, Operator.IN, (name,)),), _EVERYWHERE, False)
        terms.append(PodTerm(own, each.key, weight=0 if each.required else _PREFERENCE))
        if each.exclusive:
            marks[_ALONE] = name
            others = (
                Requirement(_ALONE, Operator.EXISTS),
                Requirement(_ALONE, Operator.NOT_IN, (name,)),
            )
            terms.append(PodTerm(PodSelector(others, _EVERYWHERE), each.key, anti=True))
    return intern(replace(shape, terms=tuple(dict.fromkeys(terms)))), marks
