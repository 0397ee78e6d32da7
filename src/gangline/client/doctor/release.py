"""What the chart has installed: its Deployment, its pods and its settings."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import field

from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Unchecked
from gangline.dialects.core.objects import Conditions, ConfigMapObject, Fields, Named
from gangline.dialects.core.pod_objects import POD
from gangline.errors import InputError
from gangline.yaml_text import parse_yaml

NAME = "gangline"
"""Of the Deployment, the Service, the service account and the webhook's configuration."""

_OWN_PODS = {
    "labelSelector": "app.kubernetes.io/name=gangline,app.kubernetes.io/component=scheduler"
}


class KeyReference(Named):
    """A variable's `valueFrom.configMapKeyRef`."""

    key: str = ""


class ValueSource(Fields):
    """A variable's `valueFrom`."""

    config_map_key_ref: KeyReference | None = None


class Variable(Named):
    """One of a container's `env`."""

    value: str = ""
    value_from: ValueSource | None = None


class VariablesSource(Fields):
    """One of a container's `envFrom`."""

    prefix: str = ""
    config_map_ref: Named | None = None


class Port(Named):
    """One of a container's `ports`."""

    container_port: int = 0


class Container(Named):
    """One of a pod's `containers`."""

    image: str = ""
    args: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()
    env: tuple[Variable, ...] = ()
    env_from: tuple[VariablesSource, ...] = ()


class SecretSource(Fields):
    """A volume's `secret`."""

    secret_name: str = ""


class Volume(Named):
    """One of a pod's `volumes`."""

    secret: SecretSource | None = None


class Identity(Fields):
    """A pod's `securityContext`."""

    run_as_user: int = 0


class Spec(Fields):
    """A pod's `spec`."""

    containers: tuple[Container, ...]
    volumes: tuple[Volume, ...] = ()
    host_network: bool = False
    security_context: Identity = field(default_factory=Identity)


class Pod(Fields):
    """One of the chart's pods, or their template."""

    spec: Spec
    status: Conditions = field(default_factory=Conditions)


class DeploymentSpec(Fields):
    """A Deployment's `spec`."""

    template: Pod


class Deployment(Fields):
    """A Deployment."""

    spec: DeploymentSpec
    status: Conditions = field(default_factory=Conditions)


class Config(Fields):
    """The settings of `serve` that decide which checks apply, and that it does not save."""

    shadow: bool = False
    webhook: bool = True
    autoscaling: bool = True
    scheduler_names: tuple[str, ...] | None = None


class Release(NamedTuple):
    """The chart, as it is installed."""

    deployment: Deployment
    pods: list[Pod]
    config: Config

    @property
    def ready(self) -> int:
        return sum(pod.status.is_("Ready") for pod in self.pods)

    @property
    def spec(self) -> Spec:
        """A real pod's if there is one, since a platform may add to the template."""
        return (self.pods[0] if self.pods else self.deployment.spec.template).spec

    @property
    def container(self) -> Container:
        return min(self.spec.containers, key=lambda each: each.name != NAME)

    @property
    def has_webhook(self) -> bool:
        return self.config.webhook and not self.config.shadow

    @property
    def asks_for_nodes(self) -> bool:
        return self.config.autoscaling and "--no-autoscaling" not in self.container.args


async def installed(cluster: Cluster) -> Release | None:
    home = cluster.home
    path = f"/apis/apps/v1/namespaces/{home}/deployments/{NAME}"
    if not (deployment := await cluster.find(path, Deployment)):
        return None
    text = (await config_map(cluster, "gangline-config")).get("config.yaml", "")
    try:
        settings = next((data for data, _ in parse_yaml("gangline-config", text)), None)
    except InputError as error:
        raise Unchecked(str(error)) from error
    pods = await cluster.items(POD.path(home), Pod, _OWN_PODS)
    return Release(deployment, pods, msgspec.convert(settings or {}, Config))


async def variables(cluster: Cluster, container: Container, names: Iterable[str]) -> dict[str, str]:
    """The values that the container gets for these variables. Secrets are not read."""
    wanted = set(names)
    found: dict[str, str] = {}
    for source in container.env_from:
        if source.config_map_ref:
            data = await config_map(cluster, source.config_map_ref.name)
            found |= {source.prefix + name: value for name, value in data.items()}
    for each in (each for each in container.env if each.name in wanted):
        if not each.value_from:
            found[each.name] = each.value
        elif where := each.value_from.config_map_key_ref:
            found[each.name] = (await config_map(cluster, where.name)).get(where.key, "")
        else:
            raise Unchecked(f"the pods' {each.name} comes from neither a value nor a ConfigMap")
    return {name: value for name, value in found.items() if name in wanted}


async def config_map(cluster: Cluster, name: str) -> dict[str, str]:
    path = f"/api/v1/namespaces/{cluster.home}/configmaps/{name}"
    found = await cluster.find(path, ConfigMapObject)
    return found.data if found else {}
