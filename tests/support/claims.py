"""Short ways to write the objects of dynamic resource allocation."""

from tests.support.manifests import container, pod, resource

DRIVER = "gpu.nvidia.com"
OF = f"device.attributes['{DRIVER}']"


def dra(kind, name, **fields):
    return resource("resource.k8s.io/v1", kind, name, **fields)


def device_class(name, *expressions, **spec):
    selectors = [{"cel": {"expression": each}} for each in expressions]
    return dra("DeviceClass", name, spec={"selectors": selectors, **spec})


def device(name, memory="40Gi", version="8.0.0", **words):
    attributes = {
        key: {"int" if isinstance(word, int) else "string": word}
        for key, word in ({"type": "gpu"} | words).items()
    }
    attributes["cudaComputeCapability"] = {"version": version}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}}


def device_slice(node, *devices):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": list(devices)}
    return dra("ResourceSlice", node, spec=spec)


def asks(*expressions, of="gpus", **fields):
    selectors = [{"cel": {"expression": each}} for each in expressions]
    return {"deviceClassName": of, "selectors": selectors, **fields}


def claim_spec(*requests, alike=()):
    """A list among the requests is one with alternatives."""
    listed = [
        {"name": f"r{i}", "firstAvailable": [{"name": f"s{j}", **a} for j, a in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{i}", "exactly": each}
        for i, each in enumerate(requests)
    ]
    constraints = [
        {"matchAttribute": f"{DRIVER}/{name}", "requests": list(among)}
        for name, among in dict(alike).items()
    ]
    return {"devices": {"requests": listed, "constraints": constraints}}


def claim_template(name, *requests, **more):
    return dra("ResourceClaimTemplate", name, spec={"spec": claim_spec(*requests, **more)})


def resource_claim(name, *requests):
    return dra("ResourceClaim", name, spec=claim_spec(*requests or [asks()]))


def allocated(node, *names):
    results = [{"request": "r0", "driver": DRIVER, "pool": node, "device": each} for each in names]
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [here]}}
    return {"allocation": allocation}


def claiming(template="", claim=""):
    """Fields for a pod's spec."""
    source = {"resourceClaimName": claim} if claim else {"resourceClaimTemplateName": template}
    user = container() | {"resources": {"claims": [{"name": "gpu"}]}}
    return {"resourceClaims": [{"name": "gpu", **source}], "containers": [user]}


def claimant(name, template="", claim="", **fields):
    return pod(name, **claiming(template, claim), **fields)


def compute_domain(name, template):
    spec = {"numNodes": 2, "channel": {"resourceClaimTemplate": {"name": template}}}
    return resource("resource.nvidia.com/v1beta1", "ComputeDomain", name, spec=spec)


def in_domain(job, template):
    """The Job, with a claim for a ComputeDomain's channel in each pod."""
    spec = job["spec"]["template"]["spec"]
    spec["resourceClaims"] = [{"name": "imex", "resourceClaimTemplateName": template}]
    spec["containers"][0]["resources"]["claims"] = [{"name": "imex"}]
    return job
