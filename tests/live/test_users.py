"""Whose a job is, and what `verifyUsers` refuses, as the real API server shows it."""

import json
import re
from copy import deepcopy
from pathlib import Path

import pytest
import yaml
from urllib3 import HTTPHeaderDict

from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.jobs import (
    cluster_queue,
    flavor,
    job_set,
    kueue,
    kueue_job,
    labelled,
    mpi_job,
    pytorch_job,
    queued,
    quota,
    ray_job,
    replicated_job,
    task,
    template,
    volcano_job,
)
from tests.support.kueue import API, await_workload
from tests.support.manifests import (
    gang,
    job,
    node,
    pod,
    priority_class,
    resource,
    volcano_group,
    volcano_pod,
)

ROOT = Path(__file__).parents[2]
G = "gangline.dev/"
USER, ANN = G + "user", "oidc:ann@example.com"
MERGE = "application/merge-patch+json"
pytestmark = pytest.mark.slow


class Person:
    """Sends requests as a user. Each method returns the object, or the words of the refusal."""

    def __init__(self, cluster, name, *groups):
        self.cluster, self.name, self.groups = cluster, name, ("people", *groups)

    def send(self, method, path, body, content_type="application/json"):
        headers = HTTPHeaderDict({"Content-Type": content_type, "Impersonate-User": self.name})
        headers.extend(("Impersonate-Group", each) for each in self.groups)
        url = self.cluster.server + path
        answer = self.cluster._http.request(method, url, body=json.dumps(body), headers=headers)
        return answer.json() if answer.status < 300 else answer.json()["message"]

    def create(self, manifest):
        self.cluster.made.append(manifest)
        made = self.send("POST", self.cluster.path(manifest), manifest)
        assert isinstance(made, dict), made
        return made

    def tries(self, manifest):
        return self.send("POST", f"{self.cluster.path(manifest)}?dryRun=All", manifest)

    def edits(self, manifest, change, part=""):
        return self.send("PATCH", self.cluster.address(manifest) + part, change, MERGE)


@pytest.fixture
def ann(cluster):
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    api = "rbac.authorization.k8s.io/v1"
    people = [{"kind": "Group", "name": "people"}]
    role = {"kind": "Role", "name": "all"}
    cluster.create(
        node("n", labels={G + "fake": "true", G + "rack": "r1"}),
        resource(api, "Role", "all", rules=rules),
        resource(api, "RoleBinding", "all", subjects=people, roleRef=role),
    )
    return Person(cluster, ANN)


def notes(**given):
    return {"metadata": {"annotations": {G + k.replace("_", "-"): v for k, v in given.items()}}}


def labels(given):
    return {"metadata": {"labels": given}}


def user_of(made):
    assert isinstance(made, dict), made
    return made["metadata"].get("annotations", {}).get(USER)


def service(name, kind="Deployment", **options):
    pods = labelled(template(1, duration="", **options), {"app": name})
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": pods}
    return resource("apps/v1", kind, name, spec=spec)


def cron_job(name):
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job(name, 1)["spec"]}}
    return resource("batch/v1", "CronJob", name, spec=spec)


def every_kind(scheduler="gangline"):
    replicated = replicated_job("w", 1)
    replicated["template"]["spec"]["template"]["spec"]["schedulerName"] = scheduler
    return [
        pod("p", schedulerName=scheduler),
        job("j", 1, template={"schedulerName": scheduler}),
        mpi_job("m", 1, scheduler=scheduler),
        pytorch_job("t", 1, scheduler=scheduler),
        ray_job("r", 1, scheduler=scheduler),
        job_set("s", replicated),
        *(service("d", kind, scheduler=scheduler) for kind in ("Deployment", "StatefulSet")),
    ]


def users_in(cluster, *flags):
    where = "--kubeconfig", cluster.folder.kubeconfig, "-n", cluster.namespace
    listed = gangline_json("jobs", *where, *flags)["jobs"]
    return {each["name"].partition("-")[0]: each["user"] for each in listed}


def test_a_job_is_its_makers_unless_it_names_a_user(cluster, serve, ann):
    scheduler = serve()
    eventually(lambda: isinstance(made := ann.tries(pod("p")), dict) and user_of(made))
    for each in (*every_kind(), volcano_job("v", task("a", 1), schedulerName="gangline")):
        assert user_of(ann.tries(each)) == ANN, each["kind"]
    assert user_of(ann.tries(kueue_job("k", 1))) == ANN
    assert user_of(ann.tries(cron_job("c"))["spec"]["jobTemplate"]) == ANN
    named = labelled(cron_job("c"), {USER: "bo"})
    assert user_of(ann.tries(named)["spec"]["jobTemplate"]) == "bo"
    assert not any(user_of(ann.tries(each)) for each in every_kind("default-scheduler"))

    for_bo, web = job("given", 1), service("web")
    labelled(for_bo["spec"]["template"], {USER: "bo"})
    for each in (job("train", 2), for_bo, web, service("rs", "ReplicaSet"), pod("plain")):
        ann.create(each)
    eventually(lambda: len(cluster.bound()) == 6)
    wanted = dict.fromkeys(("train", "web", "rs", "plain"), ANN) | {"given": "bo"}
    assert users_in(cluster) == wanted

    replaced = Person(cluster, "cy").send("PUT", cluster.address(web), web)
    assert user_of(replaced) == ANN
    assert user_of(replaced["spec"]["template"]) is None

    scheduler.kill()
    assert user_of(ann.tries(job("later", 1))) is None


def test_commands_act_as_the_user_that_a_kubeconfig_impersonates(cluster, ann, tmp_path):
    admin = yaml.safe_load(cluster.folder.kubeconfig.read_text())["users"][0]["user"]
    acting = admin | {"as": ANN, "as-groups": ["staff", "people"]}
    config = "--kubeconfig", kubeconfig_as(cluster, tmp_path / "config", acting)
    result = gangline("run", *config, "--name=mine", "--image=x", "--", "true")
    assert result.returncode == 0, result.stderr
    assert user_of(cluster.get(job("mine", 1))) == ANN
    assert gangline("nodes", *config).returncode == 1


def test_run_needs_no_webhook_and_drain_takes_a_rack(cluster, serve, ann, token, tmp_path):
    cluster.create(node("other", 0, labels={"pool": "cpu"}))
    serve("--no-webhook")
    (role,) = re.findall("(?s)```yaml\n(.*?)```", (ROOT / "docs" / "run.md").read_text())
    cluster.grant(yaml.safe_load(role))
    as_account = "--kubeconfig", kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    where = "--kubeconfig", cluster.folder.kubeconfig
    submitted = gangline("run", "--name=mine", "--image=none", *as_account, "--", "sleep", "1h")
    assert submitted.returncode == 0, submitted.stderr
    cluster.create(labelled(job("short", 1, 1), {USER: "bo"}, {G + "time-limit": "1h"}))
    eventually(lambda: len(cluster.bound()) == 2)
    header, row = gangline("jobs", "--mine", *as_account).stdout.splitlines()
    shown = dict(zip(header.split(), row.split(), strict=False))
    assert shown["USER"] == f"system:serviceaccount:{cluster.namespace}:default"
    assert users_in(cluster, "--user=bo") == {"short": "bo"}

    said = gangline("drain", "r1", "--by=2h", *where).stdout
    assert (": n." in said, "mine" in said, "short" in said) == (True, True, False), said
    assert G + "drain-by" in cluster.get(node("n"))["metadata"]["annotations"]
    undone = gangline("drain", "-l", "pool notin (cpu)", "--cancel", *where)
    assert undone.stdout == "Back in service: n.\n"
    assert G + "drain-by" not in cluster.get(node("n"))["metadata"].get("annotations", {})


@pytest.fixture
def verifying(cluster, serve, ann):
    cluster.create(
        flavor("any"),
        cluster_queue("all", quota({"any": 4}))[0],
        kueue("LocalQueue", "team", spec={"clusterQueue": "all"}),
        priority_class("high", 100),
    )
    scheduler = serve("--verify-users", "--trusted-submitter=ci", "--trusted-submitter=group:ops")
    eventually(lambda: "trusted" in ann.tries(pod("p", labels={USER: "bo"})))
    eventually(lambda: user_of(ann.tries(pod("p"))))
    yield scheduler
    cluster.call("DELETE", f"/{API}/namespaces/{cluster.namespace}/workloads")


def refused(answer, words):
    assert isinstance(answer, str), answer
    assert "is not a trusted submitter" in answer, answer
    assert words in answer, answer


def test_only_trusted_submitters_name_another_user(cluster, ann, verifying):
    for each in (*every_kind(), cron_job("c")):
        assert user_of(ann.tries(each)) == ANN
        refused(ann.tries(labelled(each, {USER: "bo"})), "'bo'")
    refused(ann.tries(labelled(volcano_group("g"), {USER: "bo"})), "'bo'")
    info = "yunikorn.apache.org/user.info"
    for key, value in (
        (USER, "bo"),
        (info, '{"user": "bo"}'),
        (info, json.dumps({"user": ANN, "groups": ["ops"]})),
    ):
        deep = pytorch_job("t", 1)
        labelled(deep["spec"]["pytorchReplicaSpecs"]["Worker"]["template"], (), {key: value})
        refused(ann.tries(deep), key)
    boasting = ann.tries(pod("p", annotations={G + "groups": '["ops"]'}))
    assert boasting["metadata"]["annotations"][G + "groups"] == '["people"]'
    for trusted in (Person(cluster, "ci"), Person(cluster, "di", "ops")):
        assert user_of(trusted.tries(pod("p", annotations={USER: "bo"}))) == "bo"
        assert user_of(trusted.tries(pod("p"))) == trusted.name

    bo, waiting = Person(cluster, "bo"), job("big", 1, 64)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "big", "controller": True}
    owner["uid"] = bo.create(waiting)["metadata"]["uid"]
    refused(ann.edits(waiting, labels({USER: "cy"})), "'cy'")
    refused(ann.edits(waiting, notes(user="cy"), "/status"), "'cy'")
    refused(ann.edits(waiting, notes(groups='["ops"]')), "groups")
    assert user_of(ann.edits(waiting, notes(user=None))) == "bo"
    stowaway = pod("p")
    stowaway["metadata"]["ownerReferences"] = [owner]
    refused(ann.tries(stowaway), "which is bo's")
    stowaway["metadata"]["ownerReferences"] = [owner | {"kind": "Unknown"}]
    assert user_of(ann.tries(stowaway)) == ANN
    first, second = gang("pair", 2)
    bo.create(first)
    eventually(lambda: "which is bo's" in ann.tries(second))

    plain = job("plain", 1, template={"schedulerName": "default-scheduler"}, suspend=True)
    assert user_of(ann.create(plain)) is None
    assert user_of(ann.edits(plain, labels({G + "queue": "q"}))) == ANN

    verifying.kill()
    assert "failed calling webhook" in ann.tries(job("j", 1))
    assert not any(user_of(ann.tries(each)) for each in every_kind("default-scheduler"))


def test_nobody_forges_an_admission_or_gains_protection(cluster, ann, verifying):
    big, gated = kueue_job("big", 1, 8), queued(pod("gated", 8))
    ann.create(big)
    ann.create(gated)
    refused(ann.edits(big, {"spec": {"suspend": False}}), "resume a job of queue team")
    refused(ann.edits(big, notes(admitted="2026-01-01T00:00:00Z")), "admitted")
    refused(ann.edits(gated, {"spec": {"schedulingGates": None}}), "scheduling gate")
    refused(ann.tries(job("j", 1, template={"nodeName": "n"})), "nodeName")
    refused(ann.tries(pod("p", annotations={G + "charged-to": "rich"})), "charged-to")
    target = resource("v1", "Binding", "gated", target={"name": "n"})
    refused(ann.send("POST", cluster.address(gated) + "/binding", target), "bind a pod")
    workload = await_workload(cluster, "big") | {"apiVersion": API[5:], "kind": "Workload"}
    admission = {"clusterQueue": "all", "podSetAssignments": [{"name": "main"}]}
    refused(ann.edits(workload, {"status": {"admission": admission}}, "/status"), "admission")
    assert isinstance(ann.edits(big, notes(preemptible="false")), dict)

    running, web = job("run", 1, 1, annotations={G + "preemptible": "true"}), service("web")
    group, member = volcano_group("g", minMember=1), volcano_pod("member", "g")
    admitted = kueue_job("small", 1, 1)
    for each in (running, web, group, member, admitted):
        ann.create(each)
    eventually(lambda: len(cluster.bound()) == 4)
    (its_pod,) = (pod(name) for name in cluster.bound() if name.startswith("run"))
    eventually(
        lambda: "while that runs" in ann.tries(volcano_pod("x", "g", priorityClassName="high"))
    )
    for item in (running, its_pod, web, group, admitted):
        for change in (
            notes(preemptible="false"),
            labels({G + "queue": "rich"}),
            labels({"volcano.sh/preemptable": "false"}),
            labels({"kai.scheduler/preemptibility": "non-preemptible"}),
            labels({"kueue.x-k8s.io/priority-class": "high"}),
            {"metadata": {"annotations": {"yunikorn.apache.org/allow-preemption": "false"}}},
        ):
            refused(ann.edits(item, change), "while the job runs")
    refused(ann.edits(running, notes(preemptible=None)), "while the job runs")
    refused(ann.edits(group, {"spec": {"priorityClassName": "high"}}), "priorityClassName")
    refused(ann.edits(its_pod, {"metadata": {"ownerReferences": None}}), "change the owner")
    refused(ann.edits(its_pod, notes(started=None), "/status"), "started")
    refused(ann.edits(web, {"spec": {"template": labels({"priorityClassName": "high"})}}), "runs")

    for change in (notes(time_limit="9h"), labels({"note": "x"}), {"spec": {"suspend": True}}):
        assert isinstance(ann.edits(running, change), dict)
    assert isinstance(ann.edits(member, notes(preemptible="true")), dict)
    assert isinstance(Person(cluster, "ci").edits(web, labels({"project": "x"})), dict)
    before = cluster.get(web)["spec"]["template"]
    again = labelled(deepcopy(web), {"project": "x"})
    replaced = Person(cluster, "bo").send("PUT", cluster.address(web), again)
    assert (user_of(replaced), replaced["spec"]["template"]) == (ANN, before)


def test_controllers_and_drivers_make_pods_for_the_person(cluster, ann, verifying):
    made = ann.create(pytorch_job("t", 1))
    owner = {"apiVersion": made["apiVersion"], "kind": made["kind"], "name": "t"}
    owner |= {"uid": made["metadata"]["uid"], "controller": True}
    child = pod("t-master-0", annotations={USER: ANN})
    child["metadata"]["ownerReferences"] = [owner]
    operator = Person(cluster, "system:serviceaccount:kubeflow:operator")
    assert user_of(operator.tries(child)) == ANN
    refused(operator.tries(pod("p", annotations={USER: ANN})), ANN)

    driver = ann.create(pod("driver"))
    eventually(lambda: "driver" in cluster.bound())
    executor = pod("executor")
    executor["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Pod", "name": "driver", "controller": True}
        | {"uid": driver["metadata"]["uid"]}
    ]
    spark = Person(cluster, f"system:serviceaccount:{cluster.namespace}:spark")
    assert user_of(spark.tries(executor)) == ANN

    verifying.kill()
    assert user_of(operator.tries(child)) == ANN
