"""Looking at queued jobs and their Workloads on a real API server."""

from tests.support.commands import eventually

API = "apis/kueue.x-k8s.io/v1beta2"
FAKE = {"gangline.dev/fake": "true"}


def is_suspended(cluster, manifest):
    return cluster.get(manifest)["spec"]["suspend"]


def pods_of(cluster, name):
    pods = cluster.list("pods").values()
    return [
        p
        for p in pods
        if p["metadata"].get("labels", {}).get("job-name") == name
        and not p["metadata"].get("deletionTimestamp")
    ]


def await_running(cluster, name, count):
    def running():
        pods = [each for each in pods_of(cluster, name) if each["status"]["phase"] == "Running"]
        return len(pods) == count and pods

    return eventually(running)


def await_why(cluster, manifest, words):
    eventually(
        lambda: (
            words
            in cluster.get(manifest)["metadata"].get("annotations", {}).get("gangline.dev/why", "")
        )
    )


def await_webhook(cluster, manifest, check):
    """The API server takes a moment to load a new configuration."""
    path = f"{cluster.path(manifest)}?dryRun=All"
    eventually(lambda: (made := cluster.call("POST", path, manifest, allow=[500])) and check(made))


def conditions(item):
    """Each condition's status and reason, by its type."""
    shown = item.get("status", {}).get("conditions", ())
    return {each["type"]: (each["status"] == "True", each.get("reason")) for each in shown}


def workloads_of(cluster, name):
    """The Workloads that an object of this name owns, or that have the name themselves."""
    return [
        each
        for own, each in cluster.list("workloads", API).items()
        if name in (own, *(owner["name"] for owner in each["metadata"].get("ownerReferences", ())))
    ]


def await_workload(cluster, name, **wanted):
    """The job's Workload, once its conditions are these. Each is a truth, or one with a reason."""

    def agrees(workload):
        shown = conditions(workload)
        return all(
            value in (shown.get(key), shown.get(key, [None])[0]) for key, value in wanted.items()
        )

    return eventually(lambda: next(filter(agrees, workloads_of(cluster, name)), None))


def await_event(cluster, kind, name, reason):
    return eventually(lambda: dict(cluster.events(kind, name)).get(reason))
