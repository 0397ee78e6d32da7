"""Short ways to write SparkApplications, AppWrappers, TrainJobs and LeaderWorkerSets."""

from tests.support.jobs import template
from tests.support.manifests import GPU, resource

TRAINER = "trainer.kubeflow.org/v1alpha1"


def spark_application(name, executors=2, gpus=8, scheduler="gangline", driver=(), **spec):
    named = {"schedulerName": scheduler} if scheduler else {}
    executor = named | ({"gpu": {"name": GPU, "quantity": gpus}} if gpus else {})
    executor |= {} if executors is None else {"instances": executors}
    spec = {
        "type": "Python",
        "mode": "cluster",
        "sparkVersion": "4.0.1",
        "image": "none",
        "mainApplicationFile": "local:///app.py",
        "driver": {"annotations": {"gangline.dev/fake-duration": "1h"}, **named, **dict(driver)},
        **spec,
        "executor": executor | spec.get("executor", {}),
    }
    return resource("sparkoperator.k8s.io/v1beta2", "SparkApplication", name, spec=spec)


def app_wrapper(name, *components):
    """Each component is an object, or else has one as its `template`."""
    listed = [each if "template" in each else {"template": each} for each in components]
    spec = {"components": listed}
    return resource("workload.codeflare.dev/v1beta2", "AppWrapper", name, spec=spec)


def training_runtime(name, scheduler):
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    pods = {"metadata": step, "spec": {"template": template(scheduler=scheduler, name="node")}}
    jobs = {"spec": {"replicatedJobs": [{"name": "node", "template": pods}]}}
    spec = {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": jobs}
    return resource(TRAINER, "TrainingRuntime", name, spec=spec)


def train_job(name, runtime, nodes, gpus=8):
    trainer = {"numNodes": nodes, "resourcesPerNode": {"limits": {GPU: gpus}}}
    spec = {"runtimeRef": {"kind": "TrainingRuntime", "name": runtime}, "trainer": trainer}
    return resource(TRAINER, "TrainJob", name, spec=spec)


def leader_worker_set(name, groups, size, gpus=8, scheduler="gangline"):
    pods = {"size": size, "workerTemplate": template(gpus, 0, None, scheduler)}
    spec = {"replicas": groups, "leaderWorkerTemplate": pods}
    return resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec=spec)
