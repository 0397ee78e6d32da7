"""Services beside training, second by second: pods take time to get ready and to exit."""

from copy import deepcopy

from gangline.dialects.core.objects import timestamp
from tests.support.deployments import READY, steer
from tests.support.manifests import GPU, job, node, queue
from tests.support.world import World

GRACE = 4


class Site:
    def __init__(self, nodes, guarantee=None, *, chance=None):
        """With `chance`, each pod takes a time of its own to get ready and to exit."""
        serving = queue("serving", guarantee={GPU: 8 * nodes if guarantee is None else guarantee})
        labels = {"nvidia.com/gpu.memory": "80000", "gangline.dev/fake": "true"}
        machines = (node(f"n{number}", labels=labels) for number in range(nodes))
        self.world = World(serving, *machines, charges=True)
        self.now, self.longest_wait, self.evicted = 1000, 0, []
        self._chance, self._services, self._jobs = chance, [], {}
        self._exits, self._ready_at, self._made_at = {}, {}, {}

    def serve(self, deployment):
        self._services.append(deployment)
        self.settle()
        return deployment

    def train(self, name, pods, gpus, **fields):
        template = {"terminationGracePeriodSeconds": GRACE, **fields.pop("template", {})}
        self.world.apply(job(name, pods, gpus, template=template, **fields))
        self._jobs[name] = pods
        self.settle()

    def pods(self, prefix=""):
        found = self.world.objects.items()
        return [pod for (kind, name), pod in found if kind == "Pod" and name.startswith(prefix)]

    def nodes_of(self, *prefixes):
        pods = (pod for prefix in prefixes for pod in self.pods(f"{prefix}-"))
        return sorted(filter(None, (pod["spec"].get("nodeName") for pod in pods)))

    def runs(self, name):
        return len(self.nodes_of(name)) == self._jobs[name]

    def settle(self):
        for _ in range(600):
            if not self.tick() and not (self._exits or self._ready_at):
                return
        raise AssertionError("it never settles")

    def tick(self):
        """One second. Returns whether anything happened."""
        self.now += 1
        world, before = self.world, (len(self._exits), len(self._ready_at))
        for name in _due(self._exits, self.now):
            world.delete("Pod", name)
        for name in _due(self._ready_at, self.now):
            self._edit(name, status=READY)
        has_news = before != (len(self._exits), len(self._ready_at))
        has_news |= self._play_controllers()
        bound = world.decide(self.now)
        for name in bound.keys() & self._made_at.keys():
            self.longest_wait = max(self.longest_wait, self.now - self._made_at.pop(name))
            self._ready_at[name] = self.now + self._seconds(1, 6)
            self._edit(name)
        stopped, world.stopped_pods = world.stopped_pods, []
        for name in stopped:
            self.evicted.append(name)
            self._terminate(name, {"gangline.dev/evicted-for": "default/other"})
        for fact in world.reader.take():
            world.engine.learn(fact)
        for each in self._services:
            world.apply(*steer(world.reader, world.engine, each))
        return bool(has_news or bound or stopped)

    def restart(self):
        """A new scheduler takes over. It chooses its victims anew, so waits count from here."""
        self.world.restart()
        self._made_at = dict.fromkeys(self._made_at, self.now)

    def protected(self):
        """The names of the running gangs that may not be evicted."""
        found = self.world.engine.standings()
        return {each.gang.key.name for each in found if each.gang.terms.preemptible is False}

    def _play_controllers(self):
        world, has_acted = self.world, False
        for each in self._services:
            if (
                world.objects.get(("Deployment", each.name), {}).get("spec")
                != each.manifest["spec"]
            ):
                world.apply(deepcopy(each.manifest))
            made, doomed = each.sync(self.now)
            world.apply(*made)
            self._made_at |= {pod["metadata"]["name"]: self.now for pod in made}
            for pod in doomed:
                self._terminate(pod["metadata"]["name"], {})
            has_acted |= bool(made or doomed)
        for name, size in self._jobs.items():
            if not self.pods(f"{name}-"):
                for rank in range(size):
                    world.add_job_pod(name, f"{name}-{self.now}-{rank}")
                has_acted = True
        return has_acted

    def _terminate(self, name, notes):
        pod = self.world.objects["Pod", name]
        self._ready_at.pop(name, None)
        for each in self._services:
            each.pods.pop(name, None)
        if "nodeName" not in pod["spec"]:
            self.world.delete("Pod", name)
            return
        grace = pod["spec"]["terminationGracePeriodSeconds"]
        notes = pod["metadata"].get("annotations", {}) | notes
        self._edit(
            name, metadata={"deletionTimestamp": timestamp(self.now + grace), "annotations": notes}
        )
        self._exits[name] = self.now + self._seconds(1, grace)

    def _edit(self, name, **parts):
        """Edit a pod, and show its controller the result."""
        self.world.edit("Pod", name, **parts)
        for each in self._services:
            if name in each.pods:
                each.pods[name] = self.world.objects["Pod", name]

    def _seconds(self, least, most):
        return self._chance.randint(least, most) if self._chance else most


def _due(times, now):
    due = [name for name, time in times.items() if time <= now]
    for name in due:
        del times[name]
    return due
