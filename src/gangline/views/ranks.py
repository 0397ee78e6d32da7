"""Which of a pod's containers speaks for it, and the label on its lines."""

from gangline.dialects.core.objects import Metadata
from gangline.dialects.core.pod_objects import PodSpec
from gangline.dialects.core.store import Store
from gangline.dialects.framework.topology import rank_of
from gangline.dialects.reader.owners import ancestors


def main_container(pod: Metadata, spec: PodSpec) -> str:
    return pod.annotations.get("kubectl.kubernetes.io/default-container") or spec.containers[0].name


def source_of(pod: Metadata, store: Store, job: str) -> str:
    """The label on a pod's lines: its rank, after its role if the job has several, or its name."""
    above, rank = ancestors(pod, store), rank_of(pod.labels)
    if not above or rank < 0:
        return pod.name.removeprefix(f"{job}-")
    return "-".join(filter(None, (above[-1].dialect.role(pod), str(rank))))
