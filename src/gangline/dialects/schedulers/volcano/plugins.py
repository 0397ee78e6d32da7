"""A Volcano Job's plugins: what each adds to the pods, and the objects that it needs."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import ClassVar, TypeAlias

from gangline.dialects.core.objects import Json
from gangline.dialects.schedulers.volcano.pods import bare_pod, job_labels, mount, owned, pod_name
from gangline.dialects.schedulers.volcano.spec import TASK, JobObject, Task
from gangline.errors import InputError

KeyMaker: TypeAlias = Callable[[], tuple[str, str]]
"""A function that makes a private and a public SSH key."""


class _Plugin:
    """One plugin of one job, with the flags that the job gives it."""

    defaults: ClassVar[dict[str, str]] = {}
    needs: ClassVar[tuple[str, ...]] = ()

    def __init__(self, job: JobObject, name: str) -> None:
        self.job, self.name = job, job.metadata.name
        self.flags, self.unread = _flags(name, job.spec.plugins.get(name) or (), self.defaults)

    def amend(self, spec: Json, task: Task, index: int) -> None:
        """Change a pod's spec."""

    def objects(self, make_keys: KeyMaker) -> Iterator[Json]:
        return iter(())

    def is_on(self, flag: str) -> bool:
        return self.flags[flag].lower() in ("1", "t", "true")

    def hosts(self, role: str) -> list[str]:
        """The host names of the pods of the task that the flag `role` names."""
        return self.hosts_by_task.get(self.flags[role], [])

    @cached_property
    def hosts_by_task(self) -> dict[str, list[str]]:
        hosts = {}
        for task in self.job.spec.tasks:
            spec = task.template["spec"]
            names = [pod_name(self.job, task, index) for index in range(task.replicas)]
            if spec.get("hostname") and names:
                names = [spec["hostname"]]
            hosts[task.name] = [f"{name}.{spec.get('subdomain') or self.name}" for name in names]
        return hosts


class _Env(_Plugin):
    """Gives each container its pod's index in the task."""

    def amend(self, spec: Json, task: Task, index: int) -> None:
        _set(_all(spec), VK_TASK_INDEX=index, VC_TASK_INDEX=index)


class _Svc(_Plugin):
    """Lets the pods find each other: a headless Service, lists of hosts and a NetworkPolicy."""

    defaults = {
        "publish-not-ready-addresses": "false",
        "disable-network-policy": "false",
        "inject-hosts-env": "true",
    }

    def amend(self, spec: Json, task: Task, index: int) -> None:
        spec.setdefault("hostname", pod_name(self.job, task, index))
        spec.setdefault("subdomain", self.name)
        source = f"{self.name}-svc"
        mount(spec, source, {"configMap": {"name": source}}, _all(spec), mountPath="/etc/volcano")
        names = [name for name in self._data if name.startswith("VC_")]
        if not self.is_on("inject-hosts-env"):
            return
        for container in _all(spec):
            container.setdefault("env", []).extend(
                {"name": name, "valueFrom": {"configMapKeyRef": {"name": source, "key": name}}}
                for name in names
            )

    def objects(self, make_keys: KeyMaker) -> Iterator[Json]:
        job, members = self.job, job_labels(self.job)
        yield owned(job, "v1", "ConfigMap", f"{self.name}-svc", data=self._data)
        service = {"clusterIP": "None", "selector": members}
        publishes = {"publishNotReadyAddresses": self.is_on("publish-not-ready-addresses")}
        yield owned(job, "v1", "Service", self.name, spec=service | publishes)
        if not self.is_on("disable-network-policy"):
            own = {"podSelector": {"matchLabels": members}}
            policy = {**own, "ingress": [{"from": [own]}], "policyTypes": ["Ingress"]}
            yield owned(job, "networking.k8s.io/v1", "NetworkPolicy", self.name, spec=policy)

    @cached_property
    def _data(self) -> dict[str, str]:
        data = {}
        for task, hosts in self.hosts_by_task.items():
            name = task.replace("-", "_")
            data[f"{name}.host"] = "\n".join(hosts)
            data[f"VC_{name.upper()}_HOSTS"] = ",".join(hosts)
            data[f"VC_{name.upper()}_NUM"] = str(len(hosts))
        return data


class _Ssh(_Plugin):
    """Mounts one SSH key pair, and a config of the job's hosts, in every pod."""

    defaults = {
        "ssh-key-file-path": "/root/.ssh",
        "ssh-port": "22",
        "ssh-private-key": "",
        "ssh-public-key": "",
    }

    def amend(self, spec: Json, task: Task, index: int) -> None:
        path = self.flags["ssh-key-file-path"]
        files = ("id_rsa", "id_rsa.pub", "authorized_keys", "config")
        secret = {
            "secretName": f"{self.name}-ssh",
            "items": [{"key": name, "path": f".ssh/{name}"} for name in files],
            # The files are root's, so any other user needs the right to read them.
            "defaultMode": 0o600 if path == self.defaults["ssh-key-file-path"] else 0o644,
        }
        volume = f"{self.name}-ssh".replace(".", "-")  # Unlike a job's, its name may have no dot.
        mount(spec, volume, {"secret": secret}, _all(spec), mountPath=path, subPath=".ssh")

    def objects(self, make_keys: KeyMaker) -> Iterator[Json]:
        given = self.flags["ssh-private-key"], self.flags["ssh-public-key"]
        private, public = given if all(given) else make_keys()
        lines = [
            "StrictHostKeyChecking no",
            "UserKnownHostsFile /dev/null",
            f"Port {self.flags['ssh-port']}",
        ]
        for hosts in self.hosts_by_task.values():
            lines += (f"Host {host.partition('.')[0]}\n  HostName {host}" for host in hosts)
        files = {"id_rsa": private, "id_rsa.pub": public, "authorized_keys": public}
        files["config"] = "\n".join(lines) + "\n"
        yield owned(self.job, "v1", "Secret", f"{self.name}-ssh", stringData=files)


class _PyTorch(_Plugin):
    """Sets the variables of torch.distributed, and can make workers wait for the master."""

    defaults = {
        "master": "master",
        "worker": "worker",
        "port": "23456",
        "wait-master-enabled": "false",
        "wait-master-timeout": "300",
        "wait-master-image": "busybox:1.36.1",
    }
    needs = ("svc",)

    def amend(self, spec: Json, task: Task, index: int) -> None:
        if not (masters := self.hosts("master")):
            return
        port = self.flags["port"]
        is_worker = task.name == self.flags["worker"]
        _open(spec["containers"], "pytorchjob-port", port)
        size = len(masters) + len(self.hosts("worker"))
        _set(spec["containers"], MASTER_ADDR=masters[0], MASTER_PORT=port, WORLD_SIZE=size)
        if is_worker or task.name == self.flags["master"]:
            _set(spec["containers"], RANK=index + 1 if is_worker else 0)
        if is_worker and self.is_on("wait-master-enabled"):
            wait = 'until nc -z "$0" "$1"; do sleep 2; done'
            command = [
                "timeout",
                self.flags["wait-master-timeout"],
                "sh",
                "-c",
                wait,
                masters[0],
                port,
            ]
            waiter = {"name": "wait-for-master", "image": self.flags["wait-master-image"]}
            spec.setdefault("initContainers", []).append(waiter | {"command": command})


class _Mpi(_Plugin):
    """Opens the SSH port, and gives the master its workers' hosts in MPI_HOST."""

    defaults = {"master": "master", "worker": "worker", "port": "22"}
    needs = ("svc", "ssh")

    def amend(self, spec: Json, task: Task, index: int) -> None:
        _open(spec["containers"], "mpijob-port", self.flags["port"])
        if task.name == self.flags["master"]:
            _set(_all(spec), MPI_HOST=",".join(self.hosts("worker")))


class _TensorFlow(_Plugin):
    """Sets TF_CONFIG, for a job of more than one pod."""

    _ROLES = ("ps", "worker", "chief", "evaluator")
    defaults = {role: role for role in _ROLES} | {"port": "2222"}
    needs = ("svc",)

    def amend(self, spec: Json, task: Task, index: int) -> None:
        if self.job.spec.replicas == 1:
            return
        cluster = {
            role: [f"{host}:{self.flags['port']}" for host in self.hosts(role)]
            for role in self._ROLES
            if self.hosts(role)
        }
        role = next((each for each in self._ROLES if self.flags[each] == task.name), task.name)
        config = {"cluster": cluster, "task": {"type": role, "index": index}}
        _set(spec["containers"], TF_CONFIG=json.dumps(config))


class _Ray(_Plugin):
    """Runs `ray start` in the head and the workers, and gives the head a Service."""

    defaults = {
        "head": "head",
        "worker": "worker",
        "headContainer": "head",
        "workerContainer": "worker",
        "port": "6379",
        "dashboardPort": "8265",
        "clientPort": "10001",
    }
    needs = ("svc",)
    _PORTS = {"gcs": "port", "dashboard": "dashboardPort", "client-server": "clientPort"}

    def amend(self, spec: Json, task: Task, index: int) -> None:
        flags = self.flags
        role = "head" if task.name == flags["head"] else "worker"
        own = [each for each in spec["containers"] if each.get("name") == flags[f"{role}Container"]]
        options = [f"--address={self.hosts('head')[0]}:{flags['port']}"]
        if role == "head":
            options = ["--head", "--dashboard-host=0.0.0.0", f"--port={flags['port']}"]
            options += [
                f"--dashboard-port={flags['dashboardPort']}",
                f"--ray-client-server-port={flags['clientPort']}",
            ]
            for name, flag in self._PORTS.items():
                _open(own, name, flags[flag])
        if task.name == flags[role]:
            for container in own:
                container["command"] = ["sh", "-c", " ".join(["ray start --block", *options])]

    def objects(self, make_keys: KeyMaker) -> Iterator[Json]:
        selector = job_labels(self.job) | {TASK: self.flags["head"]}
        ports = [
            {"name": name, "port": int(self.flags[flag])} for name, flag in self._PORTS.items()
        ]
        spec = {"selector": selector, "ports": ports}
        yield owned(self.job, "v1", "Service", f"{self.name}-head-svc", spec=spec)


_PLUGINS: dict[str, type[_Plugin]] = {
    "env": _Env,
    "svc": _Svc,
    "ssh": _Ssh,
    "pytorch": _PyTorch,
    "mpi": _Mpi,
    "tensorflow": _TensorFlow,
    "ray": _Ray,
}


class Plugins:
    """The plugins that a job names, and those that they need. Making it may raise InputError."""

    def __init__(self, job: JobObject) -> None:
        if unknown := sorted(job.spec.plugins.keys() - _PLUGINS):
            problem = f"Gangline has no plugin {unknown[0]}; use {', '.join(_PLUGINS)}"
            raise InputError(problem, value=unknown[0])
        wanted = {each for name in job.spec.plugins for each in (name, *_PLUGINS[name].needs)}
        if "svc" in wanted and not re.fullmatch("[a-z][-a-z0-9]*", job.metadata.name):
            problem = "its Service needs a name of a-z, 0-9 and dashes that starts with a letter"
            raise InputError(problem, value=job.metadata.name)
        self._job = job
        self._plugins = {name: make(job, name) for name, make in _PLUGINS.items() if name in wanted}
        for name, role in (("mpi", "master"), ("ray", "head")):
            if (plugin := self._plugins.get(name)) and not plugin.hosts(role):
                raise InputError(f"its {name} plugin needs a task {plugin.flags[role]}", value=name)

    @property
    def names(self) -> list[str]:
        return list(self._plugins)

    @property
    def unread(self) -> dict[str, str]:
        """For each plugin that was given a flag that it does not have, the first such flag."""
        return {name: each.unread for name, each in self._plugins.items() if each.unread}

    def pod(self, task: Task, index: int) -> Json:
        pod = bare_pod(self._job, task, index)
        for plugin in self._plugins.values():
            plugin.amend(pod["spec"], task, index)
        return pod

    def objects(self, make_keys: KeyMaker) -> list[Json]:
        return [each for plugin in self._plugins.values() for each in plugin.objects(make_keys)]


def _flags(
    plugin: str, arguments: tuple[str, ...], defaults: dict[str, str]
) -> tuple[dict[str, str], str]:
    """A plugin's flags, as Go reads them: `--name=value`, `--name value`, or `--name` alone.

    Go stops at an unknown flag, and Volcano goes on with those before it. That flag is returned.
    """
    flags, words = dict(defaults), iter(arguments)
    for word in filter(None, words):
        name, equals, value = word.lstrip("-").partition("=")
        if name not in defaults:
            return flags, word
        is_switch = defaults[name] in ("true", "false")
        if not equals:
            value = "true" if is_switch else next(words, "")
        flags[name] = value
        if defaults[name].isdecimal() and not re.fullmatch("[0-9]{1,9}", flags[name]):
            raise InputError(f"the flag {name} of its {plugin} plugin needs a number", value=word)
    return flags, ""


def _all(spec: Json) -> list[Json]:
    return [*spec["containers"], *spec.get("initContainers", ())]


def _set(containers: list[Json], **variables: object) -> None:
    for container in containers:
        added = ({"name": name, "value": str(value)} for name, value in variables.items())
        container.setdefault("env", []).extend(added)


def _open(containers: list[Json], name: str, port: str) -> None:
    for container in containers:
        ports = container.setdefault("ports", [])
        if all(each.get("containerPort") != int(port) for each in ports):
            ports.append({"name": name, "containerPort": int(port)})
