"""Large files: how long they take to read, how that grows, and how soon too much is refused."""

import gzip
import json
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

import yaml

from bench.results import Result
from bench.versions import BASELINE, CURRENT, baseline
from gangline.model.facts import Node
from gangline.records import history
from gangline.records.snapshot import Snapshot

DUMP_BYTES = 34_200_000
MOST_SECONDS, MOST_MEGABYTES = 8, 400
MOST_GROWTH = 5
MOST_SECONDS_TO_REFUSE = 10
HEADER = "job,submit,duration,gpus,pods\n"
FIRST_LINE = history.first_line(Snapshot(0.0, []), follows_on=False)

# The process gives its own peak, since the one that `wait4` gives is never below its parent's.
_MEASURED = """
import re, sys
sys.stderr = sys.stdout
try:
    {}
except SystemExit:
    pass
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
_COMMAND = "from gangline.cli.main import main; main()"
_READ_TRACE = (
    "from pathlib import Path; from gangline.sim.traces import read_trace; "
    "print(len(read_trace(Path(sys.argv[1]), [], timed=True)), 'jobs')"
)


def run():
    with TemporaryDirectory() as name:
        yield from dumps(Path(name))
        yield from growth(Path(name))
        yield from refusals(Path(name))


def dumps(folder, size=DUMP_BYTES):
    for what, pod, write, has_baseline in (
        ("large pods, YAML", _large_pod, _yaml_dump, True),
        ("large pods, JSON", _large_pod, _json_dump, False),
        ("small pods, YAML", _small_pod, _yaml_dump, False),
    ):
        said = f"{write(folder / 'dump', pod(), size):,} gangs"
        ours = _measure(said, "check", folder / "dump")
        measured = f"{ours.seconds:.1f} s, {ours.megabytes:.0f} MB"
        if has_baseline:
            theirs = _measure(said, "check", folder / "dump", version=baseline())
            measured += f"; {theirs.seconds:.1f} s, {theirs.megabytes:.0f} MB at {BASELINE}"
        yield Result(
            f"`check` on {size / 1e6:.0f} MB of {what}",
            measured,
            f"{MOST_SECONDS} s, {MOST_MEGABYTES} MB",
            ours.seconds <= MOST_SECONDS and ours.megabytes <= MOST_MEGABYTES,
        )


def growth(folder):
    def dump(times):
        pods = _yaml_dump(folder / "dump", _small_pod(), times * 5_000_000)
        return _measure(f"{pods:,} gangs", "check", folder / "dump")

    def trace(times):
        jobs = times * 50_000
        path = _write(folder / "t.csv", [HEADER], (f"j{n},{n},60,1,2\n" for n in range(jobs)))
        return _measure(f"{jobs} jobs", path, code=_READ_TRACE)

    def recording(times):
        lines = (history.next_line(n, [Node("n", {"cpu": n})]) for n in range(times * 50_000))
        path = folder / "history-0.jsonl.gz"
        path.write_bytes(gzip.compress(b"".join([FIRST_LINE, *lines]), 1))
        return _measure("GPU-hours", "usage", path)

    for what, read in (
        ("5 MB of pods", dump),
        ("a trace of 50,000 jobs", trace),
        ("a compressed history of 50,000 lines", recording),
    ):
        small, large = read(1), read(4)
        cpu, memory = large.cpu / small.cpu, large.megabytes / small.megabytes
        yield Result(
            f"Reading four times {what}",
            f"{cpu:.1f}x the CPU ({large.cpu:.1f} s), {memory:.1f}x the memory",
            f"at most {MOST_GROWTH}x",
            max(cpu, memory) <= MOST_GROWTH,
        )


def refusals(folder):
    def check(*parts):
        return "check", _write(folder / "bad.yaml", *parts)

    def simulate(rows):
        return "simulate", "--trace", _write(folder / "bad.csv", [HEADER], rows)

    def usage(filler):
        path = folder / "history-0.jsonl.gz"
        path.write_bytes(gzip.compress(FIRST_LINE) + gzip.compress(filler * 10**7) * 500)
        return "usage", path

    aliases = (f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    for what, said, make in (
        ("300 MB of YAML", "over 256 MiB", lambda: check(repeat("#" * 10**6, 300))),
        ("a 20 MB flat list", "keys and values", lambda: check("[", repeat("1," * 1000, 10**4))),
        ("a million documents", "objects", lambda: check(repeat("a: 1\n---\n", 10**6))),
        ("aliases for 10^11 values", "aliases", lambda: check(["a0: &a0 [x]\n"], aliases)),
        (
            "a 100 MB trace of one name",
            "on line 2 too",
            lambda: simulate(repeat("a,0,1,1,1\n" * 1000, 10**4)),
        ),
        (
            "a trace of six million jobs",
            "5,000,000 pods",
            lambda: simulate(f"j{n},0,1,1,1\n" for n in range(6 * 10**6)),
        ),
        ("a 100 MB row", "fields", lambda: simulate(repeat("," * 10**6, 100))),
        ("a compressed history with a 5 GB line", "384 MiB", lambda: usage(b" ")),
        ("a compressed history of 5 billion lines", "2,000,000 lines", lambda: usage(b"\n")),
    ):
        used = _measure(said, *make())
        yield Result(
            f"Refusing {what}",
            f"{used.seconds:.1f} s, {used.megabytes:.0f} MB",
            f"under {MOST_SECONDS_TO_REFUSE} s",
            used.seconds < MOST_SECONDS_TO_REFUSE,
        )


def _measure(said, *arguments, code=_COMMAND, version=CURRENT):
    """Run a command, which must print `said`."""
    used = version.python("-c", _MEASURED.format(code), *arguments)
    output = used.output.decode()
    assert said in output, output[:500]
    return used._replace(megabytes=int(output.split()[-1]) / 1024)


def _write(path, *parts):
    with path.open("w") as file:
        file.writelines(chain(*parts))
    return path


def _yaml_dump(path, pod, size):
    """Write about `size` bytes as `kubectl get -o yaml` does, and return the number of pods."""
    items = _copies(yaml.safe_dump([json.loads(json.dumps(pod))]), size)
    _write(path, ["apiVersion: v1\nitems:\n"], items, ["kind: List\n"])
    return len(items)


def _json_dump(path, pod, size):
    items = _copies(indent(json.dumps(pod, indent=4), " " * 8), size)
    _write(path, ['{"apiVersion": "v1", "items": [\n', ",\n".join(items), '\n], "kind": "List"}'])
    return len(items)


def _copies(text, size):
    return [text.replace("NUMBER", f"{number:06}") for number in range(size // len(text))]


def _pod(variables):
    asks = {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1"}
    container = {
        "name": "main",
        "image": "example.com/team/train:1.2.3",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(variables)],
        "resources": {"requests": asks, "limits": asks},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "pod-NUMBER", "namespace": "default", "uid": "uid-NUMBER"},
        "spec": {"schedulerName": "gangline", "restartPolicy": "Never", "containers": [container]},
    }


def _large_pod():
    """17 KB of YAML: 100 variables, and the managed fields that go with them."""
    pod = _pod(100)
    fields = {
        f'k:{{"name":"SETTING_{n}"}}': {".": {}, "f:name": {}, "f:value": {}} for n in range(100)
    }
    managed = {"manager": "m", "fieldsV1": {"f:spec": {"f:containers": {"f:env": fields}}}}
    pod["metadata"]["managedFields"] = [managed]
    return pod


def _small_pod():
    """About 3 KB of YAML: a running pod with the defaults and the status that a cluster adds."""
    pod, at = _pod(12), "2026-03-01T09:00:00Z"
    (container,) = pod["spec"]["containers"]
    container["terminationMessagePath"] = "/dev/termination-log"
    mount = {"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": "access-NUMBER"}
    container["volumeMounts"] = [mount | {"readOnly": True}]
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    toleration = {"effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 300}
    pod["spec"] |= {
        "dnsPolicy": "ClusterFirst",
        "enableServiceLinks": True,
        "nodeName": "node-NUMBER",
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": [
            toleration | {"key": f"node.kubernetes.io/{key}"}
            for key in ("not-ready", "unreachable")
        ],
        "volumes": [{"name": "access-NUMBER", "projected": {"sources": sources}}],
    }
    stages = "PodReadyToStartContainers Initialized Ready ContainersReady PodScheduled"
    condition = {"lastProbeTime": None, "lastTransitionTime": at, "status": "True"}
    state = {
        "containerID": f"containerd://NUMBER{'c' * 58}",
        "image": container["image"],
        "imageID": f"example.com/team/train@sha256:{'d' * 64}",
        "name": "main",
        "ready": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": at}},
    }
    pod["status"] = {
        "conditions": [condition | {"type": stage} for stage in stages.split()],
        "containerStatuses": [state],
        "phase": "Running",
        "startTime": at,
    }
    return pod
