"""A sound object of each kind. They draw on the same few names, and so refer to each other."""

import yaml

from tests.fuzz.damage import DEEP
from tests.fuzz.vocabulary import (
    EXPRESSIONS,
    GPU,
    HOST,
    NAMES,
    NODES,
    PATTERNS,
    RACK,
    SCHEDULERS,
)
from tests.support.manifests import container, label_is, mounts

OURS, KUEUE, YUNIKORN = "gangline.dev/", "kueue.x-k8s.io/", "yunikorn.apache.org/"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_DRIVER = "gpu.test"
_REPLICA_SPECS = {"XGBoostJob": "xgb"}


class Seeds:
    """Each method that is named after a kind gives the fields of a new object of it."""

    def __init__(self, chance):
        self._chance, self._any = chance, chance.choice

    def maker(self, kind):
        """The method for the kind, under its group's first word if several groups have it."""
        if kind.group == "kubeflow.org":
            return lambda name: self._kubeflow(kind.name)
        project = kind.group.removeprefix("scheduling.").removeprefix("batch.").partition(".")[0]
        own = f"{project.replace('-', '_')}_{kind.name}"
        return getattr(self, own, None) or getattr(self, kind.name)

    def names_for(self, kind):
        if kind.only:
            return [kind.only.replace("*", "release")]
        pods = [f"p{number}" for number in range(12)]
        own = {"Node": NODES, "CSINode": NODES, "ResourceSlice": NODES, "Pod": pods}
        return own.get(kind.name, NAMES[:3] if kind.name == "Namespace" else NAMES)

    def terms(self):
        """Metadata that names a queue or a limit, or nothing."""
        queue, limit = self._name(), self._any(("2s", "1h", "9999999999"))
        labels = ({}, {}, {OURS + "queue": queue}, {KUEUE + "queue-name": queue})
        notes = ({}, {OURS + "time-limit": limit}, {OURS + "preemptible": "true"})
        return {"labels": self._any(labels), "annotations": self._any(notes)}

    def _name(self):
        return self._any(NAMES)

    def _few(self):
        return self._chance.randint(1, 3)

    def _maybe(self, odds, **fields):
        return fields if self._chance.random() < odds else {}

    def _template(self, restart="Never"):
        meta = self.terms()
        meta["labels"] = {"app": self._name()}
        main = container("node", {GPU: self._any((0, 1, 2, 4, 8)), "cpu": 1})
        scheduler = self._any([*SCHEDULERS, *["gangline"] * 5])
        spec = {"schedulerName": scheduler, "containers": [main], "restartPolicy": restart}
        for extra in self._chance.choices(self._extras(main, meta), k=self._any((0, 0, 1, 1, 2))):
            spec |= extra() or {}
        spec |= self._maybe(0.3, priorityClassName=self._name())
        return {"metadata": meta, "spec": spec}

    def _extras(self, main, meta):
        like = {"labelSelector": {"matchLabels": {"app": self._name()}}}
        term = like | {"topologyKey": self._any((HOST, RACK))}
        terms = {_REQUIRED: [term]}, {_PREFERRED: [{"weight": 9, "podAffinityTerm": term}]}
        place = label_is(RACK, "r0")
        places = {_REQUIRED: {"nodeSelectorTerms": [place]}}
        places[_PREFERRED] = [{"weight": 1, "preference": label_is(HOST, "n1")}]
        when = self._any(("DoNotSchedule", "ScheduleAnyway"))
        source = self._any(("resourceClaimName", "resourceClaimTemplateName"))

        def share():
            main["resources"] = {"limits": {}}
            meta["annotations"] = {OURS + "gpu-fraction": "0.25"}

        return [
            lambda: {"affinity": {"podAffinity": self._any(terms)}},
            lambda: {"affinity": {"podAntiAffinity": self._any(terms)}},
            lambda: {"affinity": {"nodeAffinity": places}, "nodeSelector": {RACK: "r0"}},
            lambda: {
                "topologySpreadConstraints": [term | {"maxSkew": 1, "whenUnsatisfiable": when}]
            },
            lambda: {"tolerations": [{"key": "a", "operator": "Exists"}]},
            lambda: {"volumes": mounts(self._name())},
            lambda: {"resourceClaims": [{"name": "gpu", source: self._name()}]},
            lambda: {"initContainers": [container("first", {"cpu": 2, "memory": "1Gi"})]},
            lambda: {"resources": {"requests": {"cpu": "4"}}, "activeDeadlineSeconds": 60},
            lambda: {"schedulingGates": [{"name": "gate"}]},
            lambda: main.update(ports=[{"containerPort": 80, "hostPort": 80}]),
            lambda: main.update(resources={"limits": {GPU: "1", "nvidia.com/gpumem": "3000"}}),
            share,
        ]

    def _job(self):
        pods = self._few()
        total = pods * self._any((1, 1, 3))
        return {"parallelism": pods, "completions": total, "template": self._template()}

    def _amounts(self, *gpus):
        return {GPU: str(self._any(gpus))}

    def _parent(self, name, field="parent"):
        return self._maybe(0.2 * (name != "a"), **{field: "a"})

    def Pod(self, name):
        made, group, pods = self._template(), self._name(), str(self._few())
        task_groups = f'[{{"name": "t", "minMember": {pods}, "minResource": {{"{GPU}": 1}}}}]'
        leader = "leaderworkerset.sigs.k8s.io/"
        labels, notes = self._any(
            [
                *[(self.terms()["labels"], {})] * 7,
                ({OURS + "gang": group}, {OURS + "min-pods": pods}),
                ({}, {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": "a"}),
                ({"scheduling.x-k8s.io/pod-group": group}, {}),
                ({"kai.scheduler/subgroup-name": "a"}, {"pod-group-name": group}),
                ({KUEUE + "pod-group-name": group}, {KUEUE + "pod-group-total-count": pods}),
                (
                    {"applicationId": group, "queue": "root.a"},
                    {YUNIKORN + "task-groups": task_groups},
                ),
                ({leader + "name": group, leader + "group-index": "0"}, {}),
            ]
        )
        made["metadata"]["labels"] |= labels
        made["metadata"]["annotations"] |= notes
        made["spec"] |= self._maybe(0.03, schedulingGroup={"podGroupName": group})
        made["spec"] |= self._maybe(0.03, workloadRef={"name": group, "podGroup": "a"})
        made["spec"] |= self._maybe(0.05, nodeName=self._any(NODES))
        return made

    def pod_status(self):
        phase = self._any(["Running"] * 4 + ["Succeeded", "Failed"])
        ending = {"exitCode": int(phase == "Failed"), "finishedAt": "2030-01-01T00:00:00Z"}
        state = {"running": {}} if phase == "Running" else {"terminated": ending}
        own = {"name": "node", "state": state, "restartCount": 0}
        own["resources"] = {"requests": {"cpu": "1"}}
        ready = {"type": "Ready", "status": str(phase == "Running")}
        return {"phase": phase, "conditions": [ready], "containerStatuses": [own]}

    def Node(self, name):
        amounts = {GPU: "8", "cpu": "64", "memory": "512Gi", "pods": "110"}
        labels = {HOST: name, RACK: f"r{int(name[1:]) % 2}", f"{GPU}.product": self._any("AB")}
        labels |= {f"{GPU}.memory": "80000"} | self._maybe(0.8, **{OURS + "fake": "true"})
        spec = self._maybe(0.2, taints=[{"key": "a", "effect": "NoSchedule"}])
        status = {"capacity": amounts, "allocatable": dict(amounts)}
        return {"metadata": {"labels": labels}, "spec": spec, "status": status}

    def Namespace(self, name):
        quota = {YUNIKORN + "namespace.quota": f'{{"{GPU}": 16}}'}
        return {"metadata": {"labels": {"app": name}, "annotations": self._any(({}, quota))}}

    def PersistentVolumeClaim(self, name):
        spec = {"accessModes": [self._any(("ReadWriteOncePod", "ReadWriteMany"))]}
        spec |= {"resources": {"requests": {"storage": "1Gi"}}, "storageClassName": self._name()}
        if self._any((True, False)):
            return {"spec": spec | {"volumeName": name}, "status": {"phase": "Bound"}}
        return {"spec": spec}

    def PersistentVolume(self, name):
        spec = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}}
        spec |= {"csi": {"driver": _DRIVER, "volumeHandle": name}, "storageClassName": name}
        place = {"required": {"nodeSelectorTerms": [label_is(RACK, "r0")]}}
        return {"spec": spec | {"nodeAffinity": place}}

    def StorageClass(self, name):
        places = [{"matchLabelExpressions": [{"key": RACK, "values": ["r0"]}]}]
        mode = "WaitForFirstConsumer"
        return {"provisioner": _DRIVER, "volumeBindingMode": mode, "allowedTopologies": places}

    def CSINode(self, name):
        return {
            "spec": {"drivers": [{"name": _DRIVER, "nodeID": name, "allocatable": {"count": 2}}]}
        }

    def PodDisruptionBudget(self, name):
        bound = self._any(({"maxUnavailable": 1}, {"minAvailable": "50%"}))
        return {"spec": {"selector": {"matchLabels": {"app": name}}, **bound}}

    def ResourceQuota(self, name):
        scopes = self._maybe(0.3, scopes=["NotTerminating"])
        hard = {"requests.cpu": "40", f"requests.{GPU}": "40", "pods": "100"}
        return {"spec": {"hard": hard, **scopes}, "status": {"used": {"pods": "1"}}}

    def PriorityClass(self, name):
        return {"value": 100 * NAMES.index(name)}

    WorkloadPriorityClass = PriorityClass

    def _selectors(self):
        return [{"cel": {"expression": self._any([*EXPRESSIONS, *["true"] * 20])}}]

    def _config(self):
        parameters = {"x": self._any([*DEEP, *[1] * 20])}
        return [{"opaque": {"driver": _DRIVER, "parameters": parameters}}]

    def ResourceClaim(self, name):
        asked = {"deviceClassName": self._name(), "count": self._few()}
        asked["selectors"] = self._selectors()
        ways = {"exactly": asked}, {"firstAvailable": [{"name": "x", **asked}]}
        devices = {"requests": [{"name": "gpu", **self._any(ways)}], "config": self._config()}
        devices |= self._maybe(0.3, constraints=[{"matchAttribute": f"{_DRIVER}/version"}])
        return {"spec": {"devices": devices}}

    def ResourceClaimTemplate(self, name):
        return {"spec": self.ResourceClaim(name)}

    def DeviceClass(self, name):
        return {"spec": {"selectors": self._selectors(), "config": self._config()}}

    def RuntimeClass(self, name):
        scheduling = {"nodeSelector": {RACK: "r0"}, "tolerations": [{"key": "a"}]}
        return {"handler": "runc", "overhead": {"podFixed": {"cpu": "1"}}, "scheduling": scheduling}

    def LimitRange(self, name):
        sizes = {"default": {"cpu": "2"}, "defaultRequest": {"cpu": "1"}, "min": {"memory": "1Mi"}}
        return {"spec": {"limits": [{"type": "Container", "max": {"memory": "64Gi"}, **sizes}]}}

    def ClusterPolicy(self, name):
        cdi = {"enabled": self._any((True, False))} | self._maybe(0.2, nriPluginEnabled=True)
        return {"spec": {"cdi": cdi, "operator": {"runtimeClass": self._name()}}}

    def ResourceSlice(self, name):
        def device(number):
            traits = {"attributes": {"version": {"version": "1.0.0"}, "index": {"int": number}}}
            return {"name": f"d{number}", "capacity": {"memory": {"value": "80Gi"}}, **traits}

        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        devices = [*map(device, range(4))]
        return {"spec": {"driver": _DRIVER, "nodeName": name, "pool": pool, "devices": devices}}

    def Deployment(self, name):
        template = self._template("Always")
        selector = {"matchLabels": dict(template["metadata"]["labels"])}
        spec = {"replicas": self._few(), "selector": selector, "template": template}
        return {"metadata": self.terms(), "spec": spec}

    StatefulSet = Deployment

    def Job(self, name):
        return {"metadata": self.terms(), "spec": self._job()}

    def volcano_Job(self, name):
        def task(name, **more):
            return {"name": name, "replicas": self._few(), "template": self._template(), **more}

        after = self._maybe(0.3, dependsOn={"name": ["master"]})
        plugins = self._any(("env", "svc", "ssh", "pytorch", "mpi", "tensorflow"))
        event = self._any(("PodFailed", "PodEvicted", "TaskCompleted"))
        action = self._any(("RestartJob", "RestartTask", "CompleteJob"))
        spec = {"tasks": [task("master"), task("worker", **after)], "plugins": {plugins: []}}
        spec |= {"policies": [{"event": event, "action": action}], "queue": self._name()}
        return {"metadata": self.terms(), "spec": spec}

    def volcano_CronJob(self, name):
        spec = {"schedule": self._any(("* * * * *", "@every 1s")), "timeZone": "Asia/Tokyo"}
        spec["concurrencyPolicy"] = self._any(("Allow", "Forbid", "Replace"))
        return {"spec": spec | {"jobTemplate": self.volcano_Job(name)}}

    def JobTemplate(self, name):
        return self.volcano_Job(name)

    def JobFlow(self, name):
        first, second = self._chance.sample(NAMES, 2)
        patch = {"jobSpec": {"tasks": [{"name": "worker", "replicas": self._few()}]}}
        flows = [
            {"name": first, "patch": patch},
            {"name": second, "dependsOn": {"targets": [first]}},
        ]
        return {"spec": {"flows": flows, "jobRetainPolicy": self._any(("retain", "delete"))}}

    def Command(self, name):
        action = self._any(("AbortJob", "ResumeJob", "RestartJob", "CloseQueue", "OpenQueue"))
        return {"action": action, "target": {"name": self._name()}}

    def _kubeflow(self, kind):
        roles = {
            role: {"replicas": pods, "template": self._template()}
            for role, pods in (("Launcher", 1), ("Worker", self._few()))
        }
        prefix = _REPLICA_SPECS.get(kind, kind.removesuffix("Job").lower())
        return {"metadata": self.terms(), "spec": {f"{prefix}ReplicaSpecs": roles}}

    def JobSet(self, name):
        after = self._maybe(0.4, dependsOn=[{"name": "node", "status": "Complete"}])
        jobs = [
            {"name": role, "template": {"spec": self._job()}, **more}
            for role, more in (("node", {}), ("worker", after))
        ]
        return {"metadata": self.terms(), "spec": {"replicatedJobs": jobs}}

    def TrainJob(self, name):
        kind = self._any(("TrainingRuntime", "ClusterTrainingRuntime"))
        spec = {"runtimeRef": {"name": self._name(), "kind": kind}, "trainer": {"numNodes": 2}}
        spec["podTemplateOverrides"] = [{"targetJobs": [{"name": "node"}]}]
        return {"metadata": self.terms(), "spec": spec}

    def TrainingRuntime(self, name):
        return {"spec": {"mlPolicy": {"numNodes": 1}, "template": self.JobSet(name)}}

    ClusterTrainingRuntime = TrainingRuntime

    def LeaderWorkerSet(self, name):
        group = {"size": self._few(), "workerTemplate": self._template("Always")}
        return {"metadata": self.terms(), "spec": {"leaderWorkerTemplate": group}}

    def RayCluster(self, name):
        workers = {"groupName": "worker", "replicas": self._few(), "template": self._template()}
        spec = {"headGroupSpec": {"template": self._template()}, "workerGroupSpecs": [workers]}
        return {"metadata": self.terms(), "spec": spec}

    def RayJob(self, name):
        spec = {"rayClusterSpec": self.RayCluster(name)["spec"], "shutdownAfterJobFinishes": True}
        return {"metadata": self.terms(), "spec": spec}

    def SparkApplication(self, name):
        driver = {"cores": 1, "memory": "1g", "template": self._template()}
        executor = driver | {"instances": self._few(), "template": self._template()}
        spec = {"driver": driver, "executor": executor, "sparkConf": {"spark.executor.cores": "1"}}
        spec |= self._maybe(0.3, dynamicAllocation={"enabled": True, "minExecutors": 1})
        return {"metadata": self.terms(), "spec": spec}

    def AppWrapper(self, name):
        cluster = {"apiVersion": "ray.io/v1", "kind": "RayCluster"} | self.RayCluster(name)
        other = {"apiVersion": "a.b/v1", "kind": "C", "spec": {"pods": [self._template()]}}
        sets = [{"path": "template.spec.pods[0]", "replicas": self._few()}]
        components = [{"template": cluster}, {"template": other, "podSets": sets}]
        return {"metadata": self.terms(), "spec": {"components": components}}

    def volcano_PodGroup(self, name):
        spec = {"minMember": self._few(), "minTaskMember": {"a": 1}, "queue": self._name()}
        spec |= self._maybe(0.3, networkTopology={"highestTierAllowed": 1})
        part = {"name": "a", "subGroupSize": self._few(), "minSubGroups": self._any((0, 1))}
        part |= {"labelSelector": {"matchLabels": {}}, "matchLabelKeys": ["app"]}
        spec |= self._maybe(0.4, subGroupPolicy=[part | {"networkTopology": {"mode": "soft"}}])
        return {"spec": spec | {"minResources": self._amounts(1, 8)}}

    def x_k8s_PodGroup(self, name):
        return {"spec": {"minMember": self._few(), "minResources": self._amounts(1, 8)}}

    def run_PodGroup(self, name):
        level = {"topology": self._name(), "requiredTopologyLevel": RACK}
        parts = [{"name": "a", "minMember": 1, "topologyConstraint": level}]
        return {"spec": {"minMember": self._few(), "subGroups": parts, "queue": self._name()}}

    def k8s_PodGroup(self, name):
        rules = self._maybe(0.3, schedulingConstraints={"topology": [{"key": RACK}]})
        return {"spec": {"schedulingPolicy": {"gang": {"minCount": self._few()}}, **rules}}

    def Workload(self, name):
        return {"spec": {"podGroups": [{"name": "a", "policy": {"gang": {"minCount": 1}}}]}}

    def gangline_Queue(self, name):
        spec = {"guarantee": self._amounts(0, 8), "cap": self._amounts(16, 48), "minRunTime": "0s"}
        return {"spec": spec | self._parent(name) | self._maybe(0.2, gpuModels={"A": {"cap": 8}})}

    def volcano_Queue(self, name):
        spec = {"deserved": self._amounts(0, 8), "capability": self._amounts(16, 48)}
        groups = {_REQUIRED: [self._name()], _PREFERRED: [self._name()]}
        spec |= self._maybe(0.3, affinity={"nodeGroupAntiAffinity": groups})
        return {"spec": spec | self._parent(name)}

    def run_Queue(self, name):
        free = {each: {"quota": -1, "limit": -1} for each in ("cpu", "memory")}
        resources = {"gpu": {"quota": 8, "limit": 32, "overQuotaWeight": 1}, **free}
        return {"spec": {"resources": resources, **self._parent(name, "parentQueue")}}

    def Cohort(self, name):
        covered = [GPU, "cpu", "memory"]
        quotas = [{"name": each, "nominalQuota": 16} for each in covered]
        group = {"coveredResources": covered, "flavors": [{"name": name, "resources": quotas}]}
        return {"spec": {"resourceGroups": [group], **self._parent(name, "parentName")}}

    def ClusterQueue(self, name):
        rights = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
        spec = {"namespaceSelector": {}, "preemption": rights, "cohortName": self._name()}
        spec |= self._maybe(0.3, admissionChecksStrategy={"admissionChecks": [{"name": name}]})
        return {"spec": self.Cohort(name)["spec"] | spec}

    def AdmissionCheck(self, name):
        active = {"conditions": [{"type": "Active", "status": "True"}]}
        return {"spec": {"controllerName": KUEUE + "provisioning-request"}, "status": active}

    def kueue_Workload(self, name):
        pods = {"count": self._few(), "template": self._template()}
        return {"spec": {"queueName": self._name(), "podSets": [pods], "priority": self._few()}}

    def LocalQueue(self, name):
        return {"spec": {"clusterQueue": self._name()}}

    def ResourceFlavor(self, name):
        return {
            "spec": {"nodeLabels": self._any(({}, {RACK: "r0"})), "tolerations": [{"key": "a"}]}
        }

    def Topology(self, name):
        return {"spec": {"levels": [{"nodeLabel": RACK}, {"nodeLabel": HOST}]}}

    def HyperNode(self, name):
        ways = {"exactMatch": {"name": "n0"}}, {"regexMatch": {"pattern": self._any(PATTERNS)}}
        members = [{"type": "Node", "selector": self._any(ways)}]
        return {"spec": {"tier": self._few(), "members": members}}

    def ConfigMap(self, name):
        if name.startswith("kueue"):
            rule = {"input": GPU, "outputs": {"cpu": 1}}
            resources = {"excludeResourcePrefixes": ["memory"], "transformations": [rule]}
            settings = {"resources": resources, "waitForPodsReady": {"timeout": "1m"}}
            return {"data": {"controller_manager_config.yaml": yaml.safe_dump(settings)}}
        if not name.startswith("yunikorn"):
            settings = "actions: enqueue, preempt, reclaim\ntiers: [plugins: [name: proportion]]"
            return {"data": {"volcano-scheduler.conf": settings}}
        return {"data": {"queues.yaml": yaml.safe_dump(self.queues_yaml())}}

    def queues_yaml(self):
        leaves = [{"name": each, "resources": {"max": self._amounts(8, 16)}} for each in NAMES]
        only = {"users": [self._any(PATTERNS)], "groups": [self._any(PATTERNS)]}
        rules = [{"name": "user", "create": True, "filter": only}]
        rules.append({"name": "provided", "create": True})
        return {
            "partitions": [
                {"queues": [{"name": "root", "queues": leaves}], "placementrules": rules}
            ]
        }
