"""Short ways to write other projects' jobs and queues."""

from tests.support.manifests import GPU, job, pod_spec, resource

KUEUE = "kueue.x-k8s.io/"


def template(gpus=0, cpu=0, duration="1h", scheduler="gangline", name="main", **spec):
    spec = pod_spec(gpus, cpu, schedulerName=scheduler, **spec)
    spec["containers"][0]["name"] = name
    if not scheduler:
        del spec["schedulerName"]
    notes = {"gangline.dev/fake-duration": duration} if duration else {}
    return {"metadata": {"annotations": notes}, "spec": spec}


def labelled(manifest, labels=(), annotations=()):
    meta = manifest["metadata"]
    meta["labels"] = {**meta.get("labels", {}), **dict(labels)}
    meta["annotations"] = {**meta.get("annotations", {}), **dict(annotations)}
    return manifest


def queued(manifest, queue="team", priority=None, annotations=(), **labels):
    labels = {KUEUE + key.replace("_", "-"): value for key, value in labels.items()}
    labels |= {KUEUE + "priority-class": priority} if priority else {}
    return labelled(manifest, {KUEUE + "queue-name": queue, **labels}, annotations)


def kueue_job(name, pods, gpus=0, duration="1h", queue="team", spec=(), template=(), **more):
    """As Kueue's users write it: with no scheduler, and not suspended."""
    manifest = job(name, pods, gpus, duration, template=template, **dict(spec))
    del manifest["spec"]["template"]["spec"]["schedulerName"]
    return queued(manifest, queue, **more)


def kueue(kind, name, version="v1beta2", **fields):
    return resource(KUEUE + version, kind, name, **fields)


def flavor(name, labels=(), **spec):
    return kueue("ResourceFlavor", name, spec={"nodeLabels": dict(labels), **spec})


def quota(flavors, covered=(GPU,)):
    """Each flavor has a nominal quota, or a dict of bounds."""
    listed = [
        {
            "name": name,
            "resources": [
                {"name": each, **(bounds if isinstance(bounds, dict) else {"nominalQuota": bounds})}
                for each in covered
            ],
        }
        for name, bounds in flavors.items()
    ]
    return {"coveredResources": list(covered), "flavors": listed}


def cluster_queue(name, *groups, version="v1beta2", **spec):
    """With a LocalQueue of the same name."""
    spec = {"namespaceSelector": {}, "resourceGroups": list(groups), **spec}
    return [
        kueue("ClusterQueue", name, version, spec=spec),
        kueue("LocalQueue", name, version, spec={"clusterQueue": name}),
    ]


def task(name, replicas, gpus=0, duration="1h", notes=(), **fields):
    pods = template(gpus, duration=duration, scheduler=None, restartPolicy="Never")
    pods["metadata"]["annotations"] |= dict(notes)
    return {"name": name, "replicas": replicas, "template": pods, **fields}


def volcano_job(name, *tasks, **spec):
    return resource("batch.volcano.sh/v1alpha1", "Job", name, spec={"tasks": list(tasks), **spec})


def mpi_job(name, workers, gpus=8, cpu=0, duration="1h", scheduler="gangline", **spec):
    replicas = {
        "Launcher": {"replicas": 1, "template": template(0, 1, duration, scheduler)},
        "Worker": {"replicas": workers, "template": template(gpus, cpu, "10h", scheduler)},
    }
    spec = {"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": replicas, **spec}
    return resource("kubeflow.org/v2beta1", "MPIJob", name, spec=spec)


def pytorch_job(name, workers, gpus=8, duration="1h", scheduler="gangline", **spec):
    pods = template(gpus, 0, duration, scheduler, name="pytorch")
    replicas = {
        "Master": {"replicas": 1, "restartPolicy": "Never", "template": pods},
        "Worker": {"replicas": workers, "restartPolicy": "Never", "template": pods},
    }
    return resource(
        "kubeflow.org/v1", "PyTorchJob", name, spec={"pytorchReplicaSpecs": replicas, **spec}
    )


def ray_cluster_spec(workers, gpus=8, scheduler="gangline", group=(), **spec):
    pods = {"groupName": "gpu", "replicas": workers, "minReplicas": workers, "maxReplicas": 99}
    pods |= {"rayStartParams": {}, "template": template(gpus, 0, None, scheduler), **dict(group)}
    head = {"rayStartParams": {}, "template": template(0, 1, None, scheduler)}
    return {"headGroupSpec": head, "workerGroupSpecs": [pods], **spec}


def ray_job(name, workers, gpus=8, scheduler="gangline", **spec):
    cluster = ray_cluster_spec(workers, gpus, scheduler)
    spec = {
        "entrypoint": "true",
        "shutdownAfterJobFinishes": True,
        "rayClusterSpec": cluster,
        **spec,
    }
    return resource("ray.io/v1", "RayJob", name, spec=spec)


def replicated_job(name, pods, gpus=0, duration="1h", after=(), **fields):
    spec = {"parallelism": pods, "completions": pods, "template": template(gpus, 0, duration)}
    needs = [{"name": other, "status": status} for other, status in dict(after).items()]
    return {"name": name, "template": {"spec": spec}, "dependsOn": needs, **fields}


def job_set(name, *jobs, **spec):
    spec = {"replicatedJobs": list(jobs), **spec}
    return resource("jobset.x-k8s.io/v1alpha2", "JobSet", name, spec=spec)


def kai_queue(name, gpus=-1, limit=-1, **spec):
    endless = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    resources = {
        "cpu": endless,
        "memory": endless,
        "gpu": endless | {"quota": gpus, "limit": limit},
    }
    return resource("scheduling.run.ai/v2", "Queue", name, spec={"resources": resources, **spec})
