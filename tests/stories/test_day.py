"""A researcher's day, with the manual's Role in one namespace and no other right."""

import json
import re
import shlex
import subprocess
from datetime import datetime, timedelta

import pytest
import yaml

import gangline as api
from gangline.cli.main import main
from tests.support.commands import eventually
from tests.support.jobs import task, volcano_job
from tests.support.manifests import gang, job, priority_class

pytestmark = pytest.mark.slow

SCRIPT = """#!/bin/bash
#SBATCH --job-name=ported
#SBATCH --nodes=2
#SBATCH --gres=gpu:8
#SBATCH --time=1:00:00
#SBATCH --dependency=afterany:short
srun torchrun train.py
"""


class Researcher:
    """Her kubeconfig names another namespace, so a hint works only if it repeats her `-n`.

    Her commands run in this process, which saves starting Python for each.
    """

    def __init__(self, person, lab, binaries, monkeypatch, capsys):
        self._lab, self._kubectl = lab, binaries / "kubectl"
        self._monkeypatch, self._capsys = monkeypatch, capsys
        config = yaml.safe_load(person.kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = "default"
        person.kubeconfig.write_text(yaml.safe_dump(config))
        for name in ("KUBECONFIG", "XDG_CONFIG_HOME"):
            monkeypatch.setenv(name, person.environment[name])

    def __call__(self, line, code=0):
        verb, *rest = shlex.split(line)
        return self.gangline(verb, "-n", self._lab.namespace, *rest, code=code)

    def follow(self, said, verb, code=0):
        """Run the command that she was told to, as it was printed."""
        program, *words = shlex.split(re.search(rf"\b(gangline|kubectl) {verb} [^`\n]*", said)[0])
        return getattr(self, program)(*words, code=code)

    def gangline(self, *words, code=0):
        self._monkeypatch.setattr("sys.argv", ["gangline", *words])
        with pytest.raises(SystemExit) as ending:
            main()
        said = "".join(self._capsys.readouterr())
        assert ending.value.code == code, said
        return said

    def kubectl(self, *words, code=0):
        result = subprocess.run([self._kubectl, *words], capture_output=True, text=True, timeout=60)
        assert result.returncode == code, result.stderr
        return result.stdout + result.stderr

    def row(self, name):
        return next(
            each for each in json.loads(self("jobs -o json"))["jobs"] if each["name"] == name
        )


def running(lab, name, count):
    def pods():
        own = (n for n, p in lab.list("pods").items() if n.startswith(name) and _runs(p))
        return len(found := sorted(own)) == count and found

    return eventually(pods)


def _runs(pod):
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


def test_a_researchers_day(box, lab, ann, binaries, tmp_path, monkeypatch, capsys):
    ann = Researcher(ann, lab, binaries, monkeypatch, capsys)
    monkeypatch.chdir(tmp_path)
    ann("run --image torch --save-defaults")

    # A chain of three jobs.
    held = ann("run --name prepare --gpus 0 --hold -- sleep 0")
    size = "--nodes 4 --gpus 8 --memory 64GB --time 1h"
    said = ann(f"run --name train --after prepare {size} -- sleep 9999")
    assert "It waits: it depends on prepare, which has yet to succeed." in said
    ann("run --name evaluate --after train -- sleep 0")
    assert "there is a Job train already" in ann("run --dry-run --name train -- x", code=1)
    assert not lab.bound()
    ann.follow(held, "release")
    running(lab, "train", 4)
    assert "it depends on train" in ann("why evaluate")

    # An extension.
    assert "is now 3h" in ann("extend train 2h")
    row = ann.row("train")
    started, ends = (datetime.fromisoformat(row[field]) for field in ("started", "ends"))
    assert (ends - started).total_seconds() == 3 * 3600

    # An eviction, by a job that she may not know of.
    urgent = job("top-secret", 4, 8, template={"priorityClassName": "urgent"})
    box.create(priority_class("urgent", 1000), urgent)
    eventually(lambda: len(box.bound()) == 4)
    told = eventually(lambda: "was evicted" in (said := ann("why train")) and said)
    logs, events = ann("logs train"), ann.kubectl("get", "events", "-n", lab.namespace)
    assert "[3] [fake]" in logs
    assert "top-secret" not in told + logs + events
    box.call("DELETE", "/apis/batch/v1/namespaces/default/jobs?propagationPolicy=Background")
    for pod in running(lab, "train", 4):
        lab.finish(pod)
    assert ann("wait train evaluate").splitlines() == [
        "train has succeeded.",
        "evaluate has succeeded.",
    ]

    # A time limit, and its logs.
    said = ann("run --name short --time 2s --wait -- sleep 600", code=1)
    assert "short has failed: it reached its time limit" in said
    eventually(lambda: "[0] [fake]" in ann.follow(said, "logs"))
    advice = ann("why short")
    ann.follow(advice, "extend")
    ann.follow(advice, "rerun")
    (pod,) = running(lab, "short", 1)

    # An sbatch script.
    (tmp_path / "ported.sbatch").write_text(SCRIPT)
    assert "it depends on short, which has yet to end" in ann("run ported.sbatch")
    lab.finish(pod)
    for pod in eventually(lambda: [name for name in lab.bound() if name.startswith("ported")]):
        lab.finish(pod)
    assert "ported has succeeded" in ann("wait ported")
    assert ann.row("ported")["pods"] == 2

    # A notebook. Kubernetes lets her through to the node, which is fake and has nothing to reach.
    said = ann("run --name notebook --port 8888 -- sleep 9999")
    running(lab, "notebook", 1)
    refusal = ann.follow(said, "port-forward", code=1)
    assert "error upgrading connection" in refusal
    assert "forbidden" not in refusal.lower()
    assert "8888" in ann.kubectl("describe", "job", "notebook", "-n", lab.namespace)
    ann("cancel notebook")
    assert "notebook was cancelled" in ann("wait notebook", code=1)


def test_other_kinds_are_steered_too_and_outcomes_outlast_a_restart(box, lab):
    client = api.Client(kubeconfig=box.folder.kubeconfig, namespace=lab.namespace)
    later = {"gangline.dev/after": "volcanic", "gangline.dev/time-limit": "1h"}
    lab.create(*gang("plain", 2, 1, annotations=later))
    client.hold("plain")
    assert client.extend("plain", "30m") == timedelta(minutes=90)
    lab.create(volcano_job("volcanic", task("work", 2, 1, duration="0s")))
    assert client.wait("volcanic", timeout=60).state is api.JobState.SUCCEEDED
    client.rerun("volcanic")
    assert client.wait("volcanic", timeout=60).state is api.JobState.SUCCEEDED
    client.cancel("volcanic")

    def saved():
        found = box.call("GET", "/api/v1/configmaps?fieldSelector=metadata.name=gangline-state")
        return json.loads(found["items"][0]["data"]["v1.json"])["outcomes"]

    eventually(lambda: [[lab.namespace, "volcanic", "", ""], "succeeded"] in saved())
    box.restart("scheduler")
    assert client.wait("volcanic").state is api.JobState.SUCCEEDED
    assert client.explain("plain").reason == "Held"
    client.release("plain")
    for pod in running(lab, "plain", 2):
        lab.finish(pod)
    assert client.wait("plain", timeout=60).state is api.JobState.SUCCEEDED
    with pytest.raises(api.GanglineError, match="no job object"):
        client.rerun("plain")
