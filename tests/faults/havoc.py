"""Two schedulers on a sandbox, a stream of jobs, and everything that can go wrong."""

import os
import random
import re
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count

from tests.faults import workload
from tests.faults.workload import NODES
from tests.support.cluster import Serve
from tests.support.commands import eventually
from tests.support.manifests import node, resource
from tests.support.proxy import Proxy

LEASE_SECONDS, PATIENCE = 3, 30
FLAGS = (
    "--no-webhook",
    f"--lease-duration={LEASE_SECONDS}s",
    "--repair-deadline=4s",
    "--log-format=json",
)
_MOST_UNFINISHED = 14


def fake_node(number):
    return node(f"n{number}", labels={"gangline.dev/fake": "true"})


class Havoc:
    def __init__(self, cluster, binaries, folder, seed):
        self.done = Counter()
        self.jobs, self.copies = [], []
        self._cluster, self._binaries, self._folder = cluster, binaries, folder
        self._draw = random.Random(seed)
        self._numbers = count()
        self._training = {}
        """The jobs that run until the test ends them, with the pods that each must have by then."""
        cluster.create(*map(fake_node, range(NODES)), *workload.SETTING)
        self._proxy = Proxy(cluster, folder / "kubeconfig")
        self._weights = {
            self.kill_in_a_gangs_binds: 3,
            self.kill_in_an_eviction: 2,
            self.kill_in_a_reclaim: 2,
            self.pause_the_leader: 2,
            self.pause_the_leader_past_its_lease: 1,
            self.restart_the_api_server: 0.5,
            self.compact: 2,
            self.drop_watches: 3,
            self.throttle: 3,
            self.fail_requests: 3,
            self.lose_a_node: 2,
        }

    def run(self, faults):
        """Each kind comes at least once. A fault that missed its moment is not counted."""
        plan = list(self._weights)
        while self.done.total() < faults or plan:
            fault = (
                plan[0]
                if plan
                else self._draw.choices(*zip(*self._weights.items(), strict=True))[0]
            )
            self._keep_two_copies()
            self.end_whole_trainings()
            if len(self.unfinished()) < _MOST_UNFINISHED:
                for _ in range(2):
                    self._submit(workload.random_job(f"job-{next(self._numbers)}", self._draw))
            time.sleep(self._draw.uniform(0, 0.5))
            if fault() is not False:
                self.done[fault.__name__], plan = self.done[fault.__name__] + 1, plan[1:]
        self._keep_two_copies()
        # Kubernetes' Job controller waits for ever to see a pod that it made, if its watch was
        # broken until the pod was being deleted. Changing the Job would wake Gangline as well.
        self._cluster.restart("kube-controller-manager")

    def end_whole_trainings(self):
        """As in real training, these pods would hold their GPUs for ever if some were missing."""
        pods = self._cluster.list("pods")
        for job, whole in self._training.items():
            phases = {n: p["status"]["phase"] for n, p in pods.items() if n.startswith(f"{job}-")}
            if sum(phase in ("Running", "Succeeded") for phase in phases.values()) >= whole:
                for name in (name for name, phase in phases.items() if phase == "Running"):
                    with suppress(AssertionError):  # It has just been evicted.
                        self._cluster.finish(name)

    def unfinished(self):
        """The status of each such job, by name."""
        apis = "apis/batch/v1", "apis/batch.volcano.sh/v1alpha1"
        found = {
            name: each for api in apis for name, each in self._cluster.list("jobs", api).items()
        }
        left = (name for name in self.jobs if not workload.has_succeeded(found[name]))
        return {name: found[name].get("status") for name in left}

    def report(self):
        """Enough to tell who is to blame for a job that is left."""
        pods, lines = self._cluster.list("pods"), [f"{dict(self.done)}; {len(self.jobs)} jobs"]
        for job, status in self.unfinished().items():
            lines.append(f"{job} is left: {status}")
            lines += (
                f"  {name} on {pod['spec'].get('nodeName')}: {pod['status']}"
                for name, pod in pods.items()
                if name.startswith(f"{job}-")
            )
        return "\n".join(lines)

    def close(self):
        for copy in self.copies:
            copy.kill()
        self._proxy.close()

    def kill_in_a_gangs_binds(self):
        made = self._urgent_job(8, 1, "1h")
        self._training[made["metadata"]["name"]] = 8
        prefix = f"/pods/{made['metadata']['name']}-"
        binds = count(-self._draw.randint(1, 6))
        return self._kill_when(
            lambda path, _: prefix in path and "binding" in path and next(binds) >= 0, made
        )

    def kill_in_an_eviction(self):
        """Once the first victim has been marked with its preemptor, and before all are stopped."""
        self._submit(workload.make(f"job-{next(self._numbers)}", "gang", "default", 4, 2, "4s"))
        marks = count(-self._draw.randint(1, 2))
        self._wait_for_a_leader()
        time.sleep(0.5)
        return self._kill_when(
            lambda _, body: b"evicted-for" in body and next(marks) >= 0, self._urgent_job(NODES, 8)
        )

    def kill_in_a_reclaim(self):
        """Borrowers that never end take all the GPUs, CPUs or memory, so only eviction can help."""
        borrower, owed = (f"job-{next(self._numbers)}" for _ in range(2))
        gpus, size = self._draw.choice([(4, {}), (1, {"cpu": 32}), (1, {"memory": "256Gi"})])
        kind = self._draw.choice(["gang", "elastic", "sweep", "shares", "volcano"])
        self._submit(workload.make(borrower, "sweep", "default", 2 * NODES, gpus, "1h", **size))
        self._wait_for_binds(borrower, 2 * NODES, 10)
        claim = workload.make(owed, kind, "owed", 4, 2, "1s")
        has_struck = self._kill_when(lambda _, body: b"evicted-for" in body, claim)
        self._keep_two_copies()
        self._wait_for_binds(owed, 4, 2 * PATIENCE)
        self._training[borrower] = 0
        return has_struck

    def pause_the_leader(self, seconds=None):
        process = self._wait_for_a_leader().process
        process.send_signal(signal.SIGSTOP)
        time.sleep(seconds or self._draw.uniform(0.2, 2.5))
        process.send_signal(signal.SIGCONT)

    def pause_the_leader_past_its_lease(self):
        self.pause_the_leader(LEASE_SECONDS + 1.5)

    def restart_the_api_server(self):
        self._cluster.restart_api_server()

    def compact(self):
        version = self._cluster.call("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]
        command = [self._binaries / "etcdctl", "--endpoints=unix://etcd.sock:0", "compact", version]
        result = subprocess.run(command, cwd=self._cluster.folder.state, capture_output=True)
        self._proxy.drop_watches(expired=True)  # The server's cache would hide it from them.
        return not result.returncode

    def drop_watches(self):
        self._proxy.drop_watches()

    def throttle(self):
        self._refuse([(429, False)] * self._draw.randint(5, 40))

    def fail_requests(self):
        self._refuse([(500, self._draw.random() < 0.5) for _ in range(self._draw.randint(5, 40))])

    def lose_a_node(self):
        cluster, bound = self._cluster, self._cluster.bound()
        lost = fake_node(self._draw.randrange(NODES))
        cluster.delete(lost)
        time.sleep(0.3)  # Binds that are under way may still land on it.
        for name, where in (bound | cluster.bound()).items():
            if where == lost["metadata"]["name"]:
                cluster.delete(resource("v1", "Pod", name))
        time.sleep(self._draw.uniform(0.2, 2))
        cluster.create(lost)

    def _wait_for_binds(self, job, pods, seconds):
        """Wait, but leave it to the checker to say whether the wait was too long."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.end_whole_trainings()
            if sum(name.startswith(f"{job}-") for name in self._cluster.bound()) >= pods:
                return
            time.sleep(0.5)

    def _refuse(self, refusals):
        self._proxy.refusals.extend(refusals)
        self._submit(self._urgent_job(4, 1))
        eventually(lambda: not self._proxy.refusals)

    def _kill_when(self, is_the_moment, job):
        leader = self._wait_for_a_leader()
        killed = threading.Event()

        def strike(method, path, body):
            if killed.is_set() or not is_the_moment(path, body):
                return
            with suppress(ProcessLookupError):
                os.kill(leader.process.pid, signal.SIGKILL)
            self._proxy.refusals.extend([(500, False)] * 6)  # What it had sent is lost with it.
            killed.set()
            return

        self._proxy.on_write = strike
        self._submit(job)
        has_struck = killed.wait(6)
        self._proxy.on_write = lambda *_: None
        return has_struck and leader.process.wait() == -signal.SIGKILL

    def _urgent_job(self, pods, gpus, duration="0.5s"):
        name = f"job-{next(self._numbers)}"
        return workload.make(
            name, "gang", "default", pods, gpus, duration, priorityClassName="urgent"
        )

    def _submit(self, job):
        self._cluster.call("POST", self._cluster.path(job), job)
        self.jobs.append(job["metadata"]["name"])

    def _wait_for_a_leader(self):
        return eventually(self._leader, pause=0.2)

    def _leader(self):
        return next((c for c in self._keep_two_copies() if c.is_leader()), None)

    def _keep_two_copies(self):
        for copy in self.copies:
            if copy.process.poll() not in (None, -signal.SIGKILL):
                # A copy that starts during an outage says so and exits, to be started again.
                log = copy.log.read_text()
                assert re.fullmatch("gangline: the API server at .* does not answer.*\n", log), log
        while len(alive := [copy for copy in self.copies if copy.process.poll() is None]) < 2:
            log = self._folder / f"serve-{len(self.copies)}.log"
            self.copies.append(Serve(self._proxy.kubeconfig, log, *FLAGS))
        return alive
