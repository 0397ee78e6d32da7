"""Generated cases: three nodes, the pods on them, and a pod to try on each node in turn.

Cases share a cluster without meeting, because each has its own topology keys.
"""

import random

from tests.support.manifests import GPU, claim, container, mounts, node, pod, volume

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODES = 3


class Case:
    def __init__(self, number, namespaces):
        self.name, self.namespaces = f"case-{number}", namespaces
        self.random = random.Random(number)
        self.zone, self.host = f"{self.name}/zone", f"{self.name}/host"
        # Each case leans on one or two kinds of rule, or nearly every pod would be refused.
        kinds = ["size", "size", "nodes", "taints", "ports", "terms", "terms", "spread", "volumes"]
        self.kinds = set(self.random.sample(kinds, self.random.randint(1, 2)))
        self.nodes = [self._node(index) for index in range(NODES)]
        self.residents = [self._resident(index) for index in range(self.random.randint(1, 5))]
        self.volumes = []
        self._pod = self._newcomer()

    def probe(self, index, scheduler):
        """The pod, pinned by a resource: a selector would change what topology spread counts."""
        pin = container("pin", {f"probe.test/node-{index}": 1})
        spec = self._pod["spec"]
        spec = spec | {"schedulerName": scheduler, "containers": [*spec["containers"], pin]}
        return self._pod | {"spec": spec}

    def _maybe(self, kind, chance=0.5):
        return kind in self.kinds and self.random.random() < chance

    def _node(self, index):
        draw, name = self.random, f"{self.name}-{index}"
        labels = {"case": self.name, self.host: name}
        for key, values in ((self.zone, "xy"), ("tier", ["1", "5", "10", "gold"])):
            if draw.random() < 0.85:
                labels[key] = draw.choice(values)
        resources = {f"probe.test/node-{index}": "1"}
        if "size" in self.kinds:
            resources |= {
                "cpu": draw.choice(["4", "6500m", "8"]),
                "memory": draw.choice(["8G", "8Gi"]),
            }
            resources |= {"pods": draw.choice("2399"), GPU: draw.choice("0448")}
        effects = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
        taints = [
            {"key": key, "value": draw.choice(["", "v"]), "effect": draw.choice(effects)}
            for key in "ab"
            if self._maybe("taints") or self._maybe("spread", 0.1)
        ]
        cordoned = self._maybe("taints", 0.2)
        return node(name, labels=labels, resources=resources, taints=taints, unschedulable=cordoned)

    def _resident(self, index):
        """A bound pod, and what becomes of it: a status, or `terminating`."""
        draw = self.random
        manifest = self._common(
            f"{self.name}-resident-{index}", self._maybe("terms", 0.3), ["anti"]
        )
        manifest["metadata"]["namespace"] = draw.choice([self.namespaces[0], *self.namespaces])
        manifest["spec"] |= {
            "nodeName": f"{self.name}-{draw.randrange(NODES)}",
            "schedulerName": "x",
        }
        fate = draw.choice(
            [None] * 5 + ["terminating", {"phase": "Succeeded"}, {"phase": "Failed"}]
        )
        if self._maybe("size", 0.4):
            status = {
                "name": "main",
                "image": "none",
                "imageID": "",
                "ready": True,
                "restartCount": 0,
            }
            status["resources"] = {"requests": {"cpu": draw.choice("123")}}
            status["allocatedResources"] = {"cpu": draw.choice("123")}
            reason = draw.choice(["Infeasible", "Deferred"])
            resizing = {"type": "PodResizePending", "status": "True", "reason": reason}
            fate = {"phase": "Running", "containerStatuses": [status], "conditions": [resizing]}
        return manifest, fate

    def _newcomer(self):
        draw = self.random
        manifest = self._common(self.name, "terms" in self.kinds, ["near", "anti", "near anti"])
        spec = manifest["spec"]
        spec["nodeSelector"] = {"case": self.name}
        if "nodes" in self.kinds or self._maybe("spread", 0.3):
            terms = [self._node_term() for _ in range(draw.randint(1, 2))]
            spec.setdefault("affinity", {})["nodeAffinity"] = {
                REQUIRED: {"nodeSelectorTerms": terms}
            }
        if "taints" in self.kinds:
            spec["tolerations"] = [self._toleration() for _ in range(draw.randint(0, 3))]
        if "spread" in self.kinds:
            keys = draw.sample([self.zone, self.host], draw.randint(1, 2))
            spec["topologySpreadConstraints"] = list(map(self._spread, keys))
        if "volumes" in self.kinds:
            disk = volume(self.name, [{"matchExpressions": [self._node_expression()]}])
            self.volumes = [disk, claim(self.name, self.name)]
            spec["volumes"] = mounts(self.name)
        return manifest

    def _common(self, name, with_terms, sorts):
        draw = self.random
        manifest = pod(name, labels={"app": draw.choice("ab"), "run": draw.choice("112")})
        spec = manifest["spec"]
        spec["containers"] = [self._container("main")]
        spec["initContainers"] = [
            self._container(f"init-{index}") | draw.choice([{}, {"restartPolicy": "Always"}])
            for index in range(2)
            if self._maybe("size", 0.4) or self._maybe("ports", 0.3)
        ]
        if self._maybe("size", 0.25):
            spec["runtimeClassName"] = "heavy"
        if self._maybe("size", 0.15):
            spec["containers"], spec["initContainers"] = [container(requests={"cpu": "1"})], []
            part = draw.choice(["requests", "limits"])
            spec["resources"] = {part: {"cpu": draw.choice("246"), "memory": "4Gi"}}
        if with_terms:
            for sort in draw.choice(sorts).split():
                field = "podAffinity" if sort == "near" else "podAntiAffinity"
                terms = [self._pod_term() for _ in range(draw.choice([1, 1, 2]))]
                spec.setdefault("affinity", {})[field] = {REQUIRED: terms}
        return manifest

    def _container(self, name):
        draw, requests, ports = self.random, {}, []
        if "size" in self.kinds:
            requests = {"cpu": draw.choice([0, "500m", 1, 2, 2.5]), GPU: draw.choice([0, 0, 1, 2])}
            requests["memory"] = draw.choice([0, 0, "2G", "2Gi", "4e9"])
        if self._maybe("ports", 0.8):
            port = {
                "containerPort": 80,
                "hostPort": {"main": draw.choice([80, 81]), "init-0": 82}.get(name, 83),
            }
            port |= {"protocol": draw.choice(["TCP", "TCP", "UDP"])}
            ports = [port | {"hostIP": draw.choice(["", "127.0.0.1", "127.0.0.2"])}]
        return container(name, requests, ports=ports)

    def _node_expression(self):
        operator = self.random.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        values = {"In": ["1", "gold"], "NotIn": ["5", "10"], "Gt": ["4"], "Lt": ["10"]}
        return {"key": "tier", "operator": operator, "values": values.get(operator, [])}

    def _node_term(self):
        draw = self.random
        name = {"key": "metadata.name", "operator": draw.choice(["In", "NotIn"])}
        return {
            "matchExpressions": [self._node_expression() for _ in range(draw.choice([0, 1, 1, 2]))],
            "matchFields": [name | {"values": [f"{self.name}-1"]}] if draw.random() < 0.3 else [],
        }

    def _toleration(self):
        draw = self.random
        effect = {"effect": draw.choice(["", "", "NoSchedule", "NoExecute"])}
        if draw.random() < 0.5:
            key = draw.choice(["", "a", "b", "node.kubernetes.io/unschedulable"])
            return effect | {"key": key, "operator": "Exists"}
        return effect | {"key": draw.choice("ab"), "value": draw.choice(["", "v"])}

    def _pod_selector(self):
        draw = self.random
        expression = {"key": "app", "operator": "NotIn", "values": ["a"]}
        plain = [{"matchLabels": {"app": draw.choice("ab")}}] * 5
        selector = draw.choice([*plain, {"matchExpressions": [expression]}, {}, None])
        keys = {"matchLabelKeys": ["run"]} if selector is not None and draw.random() < 0.2 else {}
        return {"labelSelector": selector} | keys

    def _pod_term(self):
        scopes = [
            {"namespaces": self.namespaces[1:]},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"team": "other"}}},
            {
                "namespaceSelector": {"matchLabels": {"team": "other"}},
                "namespaces": self.namespaces[:1],
            },
        ]
        key = self.random.choice([self.zone, self.host])
        return self._pod_selector() | {"topologyKey": key} | self.random.choice([{}] * 5 + scopes)

    def _spread(self, key):
        draw = self.random
        return self._pod_selector() | {
            "topologyKey": key,
            "maxSkew": draw.choice([1, 1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
            "minDomains": draw.choice([None, None, 3, 4]),
            "nodeAffinityPolicy": draw.choice([None, "Ignore"]),
            "nodeTaintsPolicy": draw.choice([None, "Honor"]),
        }
