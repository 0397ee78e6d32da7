"""The version of Kubernetes, and the optional kinds that it serves."""

from collections.abc import AsyncIterator
from http import HTTPStatus

from msgspec import field

from gangline import __version__
from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Verdict, note, ok, problem
from gangline.client.doctor.hooks import Target, is_answered
from gangline.dialects.core.objects import Fields, Kind
from gangline.dialects.registry import KINDS
from gangline.kube.client import ApiError
from gangline.model.explanation import listed

_LEAST_MINOR, _TESTED_MINOR = 30, 34
_OPTIONAL = [each for each in KINDS if each.optional and not (each.only or each.is_extra)]
_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_TO_MEND = "start its controller, or set the CRD's spec.conversion.strategy to None"


class _Converter(Fields):
    """A CRD's `spec.conversion.webhook`."""

    client_config: Target = field(default_factory=Target)


class _Conversion(Fields):
    """A CRD's `spec.conversion`."""

    webhook: _Converter = field(default_factory=_Converter)


class _DefinitionSpec(Fields):
    """A CRD's `spec`."""

    conversion: _Conversion = field(default_factory=_Conversion)


class _Definition(Fields):
    """A CustomResourceDefinition."""

    spec: _DefinitionSpec


async def versions(cluster: Cluster) -> AsyncIterator[Verdict]:
    version = await cluster.version()
    message = f"Gangline {__version__}, Kubernetes {version.git_version}"
    if version.number < _LEAST_MINOR:
        yield problem(f"{message}; it needs 1.{_LEAST_MINOR} or later")
    elif version.number > _TESTED_MINOR:
        yield note(f"{message}; it is tested up to 1.{_TESTED_MINOR}")
    else:
        yield ok(message)


async def served(cluster: Cluster) -> AsyncIterator[Verdict]:
    names: dict[str, list[str]] = {}
    for kind in _OPTIONAL:
        version, error = await _first_served(cluster, kind)
        if not error and version:
            names.setdefault(version, []).append(kind.name)
        elif error and error.status == HTTPStatus.FORBIDDEN:
            yield note(f"you may not list {kind.resource}, so they are left out")
        elif error and "conversion webhook" in str(error):
            yield problem(f"{kind.resource} cannot be converted to {version}; {_TO_MEND}")
        elif error:
            yield problem(f"{kind.resource} cannot be listed: {error}")
    for version in sorted(names):
        yield ok(f"{version}: {', '.join(names[version])}")
    if not await cluster.serves("gangline.dev/v1"):
        yield note("Gangline's Queue is not installed; `gangline crd` prints it")


async def _first_served(cluster: Cluster, kind: Kind) -> tuple[str, ApiError | None]:
    """The most wanted version that is served, if any, and the refusal to list it, if any."""
    for version in kind.versions:
        try:
            await cluster.client.get(kind.path(version=version), {"limit": "1"})
        except ApiError as error:
            if not error.status:
                raise
            # A kind that is not served is forbidden too, to a user with few rights.
            if error.status != HTTPStatus.NOT_FOUND and await cluster.serves(version):
                return version, error
        else:
            return version, None
    return "", None


async def conversion(cluster: Cluster) -> AsyncIterator[Verdict]:
    """A list does not show a dead converter until some object is stored in another version."""
    stranded: dict[str, list[str]] = {}
    for kind in _OPTIONAL:
        if kind.also and (
            crd := await cluster.find(f"{_DEFINITIONS}/{kind.resource}", _Definition)
        ):
            service = crd.spec.conversion.webhook.client_config.service
            if service and not await is_answered(cluster, service):
                stranded.setdefault(str(service), []).append(kind.resource)
    for name, resources in sorted(stranded.items()):
        yield problem(f"nothing answers for {name}, which converts {listed(resources)}; {_TO_MEND}")
