"""A week of six teams on 200 GPUs: on the simulator's clock, and in short form on a sandbox."""

import csv
import random
import time
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from gangline.dialects.core.objects import parse_timestamp, timestamp
from gangline.inputs.cluster import cluster_nodes
from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from gangline.sim.scenario import scenario_of
from gangline.sim.simulation import Outcome
from tests.support.cluster import Cluster, Serve, scheduled
from tests.support.commands import eventually, gangline
from tests.support.deployments import Deployment, SimulatedService
from tests.support.manifests import GPU, job, queue
from tests.support.prometheus import Prometheus, needs_prometheus

pytestmark = pytest.mark.slow

CLUSTER = Path(__file__).parents[1] / "cases" / "daily-use" / "mixed-200.yaml"
H100, A100 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB"
ON_H100 = {"nvidia.com/gpu.product": H100}
WHOLE_GPUS, INFERENCE_BY_DAY, USER_CAP, GRACE = 168, 40, 32, 30
HOUR, DAY = 3600, 86400
MONDAY = parse_timestamp("2027-03-01T00:00:00Z")
THURSDAY = 3 * DAY


def queues(budget, idle_after, reservations=()):
    rules = {"protection": "WithinGuarantee", "perUser": {"cap": {GPU: USER_CAP}}}
    guarantees = {"llm": 32, "vision": 24, "speech": 16, "robotics": 16}
    teams = {name: {"guarantee": {GPU: gpus}} for name, gpus in guarantees.items()}
    teams["llm"]["reservations"] = list(reservations)
    teams["students"] = {"budget": {"gpuHours": budget, "period": "Week"}}
    return [
        queue("serving", gpuModels={H100: {"guarantee": 56}}),
        queue("research", idle={"after": idle_after, "action": "Evict"}, **rules),
        *(queue(name, parent="research", **spec) for name, spec in teams.items()),
    ]


def reservation(start, end):
    return {"start": timestamp(start), "end": timestamp(end), "gpus": 32, "gpuModel": "A100"}


def weeks_jobs():
    """More training than the cluster has room for, and a notebook each morning."""
    draw = random.Random(16)
    for number in range(700):
        team = draw.choice(["llm", "vision", "speech", "robotics", "students"])
        gpus, pods = draw.choice([(1, 1), (2, 1), (4, 1), (8, 1), (8, 1), (8, 2), (8, 3)])
        hours = draw.randint(2, 10)
        yield {
            "job": f"{team}-{number}",
            "submit": 0 if number < 60 else draw.randrange(7 * DAY),
            "duration": f"{hours}h",
            "time_limit": f"{hours + 1}h",
            "gpus": gpus,
            "pods": pods,
            "queue": team,
            "user": f"{team}-{draw.choice('aabcd')}",
            "preemptible": "false" if number % 7 == 0 else "",
        }
    for day in range(5):
        times = {"submit": day * DAY + 9 * HOUR, "duration": "100h", "idle_after": "1h"}
        yield {"job": f"notebook-{day}", "gpus": 8, "queue": "robotics", "user": f"u{day}"} | times
    times = {"submit": THURSDAY, "duration": "11h", "gpus": 8, "pods": 4, "gpu_model": A100}
    yield {"job": "deadline", "queue": "llm", "user": "author", "priority": 1} | times


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("week"), list(weeks_jobs())
    booked = reservation(MONDAY + THURSDAY, MONDAY + THURSDAY + 12 * HOUR)
    (folder / "queues.yaml").write_text(yaml.safe_dump_all(queues(1000, "2h", [booked])))
    with (folder / "trace.csv").open("w") as file:
        writer = csv.DictWriter(file, dict.fromkeys(column for row in rows for column in row))
        writer.writeheader()
        writer.writerows(rows)
    files = [folder / "queues.yaml"], folder / "trace.csv", None, CLUSTER
    simulation, sources = scenario_of(*files, start=timestamp(MONDAY))._prepare()

    api = Deployment("api", 2, 4, queue="serving", nodeSelector=ON_H100)
    day = {8: lambda: api.scale(6), 10: lambda: api.scale(10), 14: api.roll}
    day |= {18: lambda: api.scale(5), 22: lambda: api.scale(2)}
    script = [(number * DAY + hour * HOUR, day[hour]) for number in range(7) for hour in day]
    simulation.replay([SimulatedService(api, script, simulation.engine), *sources], 7 * DAY - 1)
    return simulation


def jobs_named(week, prefix):
    return [each for each in week.jobs.values() if each.name.startswith(prefix)]


def running(week, moment):
    return [
        run for run in week.runs if run.start <= moment and (run.end is None or run.end > moment)
    ]


def test_inference_never_waits_longer_than_its_victims_take_to_exit(week):
    replicas = jobs_named(week, "api")
    assert len(replicas) == 2 + 7 * (8 + 10)
    assert max(each.wait for each in replicas) <= GRACE
    assert not any(each.evictions for each in replicas)


def test_training_fills_the_night(week):
    """Some GPUs are always idle, while they are gathered for a large job."""
    nights = [running(week, night * DAY + 5 * HOUR) for night in range(1, 7)]
    for runs in nights:
        assert len({run.placement.node for run in runs if run.job == "api"}) == 1
        assert sum(run.gpus for run in runs if run.job != "api") > WHOLE_GPUS - INFERENCE_BY_DAY
    assert sum(run.gpus for runs in nights for run in runs) >= 0.9 * WHOLE_GPUS * len(nights)


def test_users_reach_their_cap_and_never_pass_it(week):
    most = 0
    for moment in {run.start for run in week.runs}:
        gpus = Counter()
        for run in running(week, moment):
            if run.job != "api":
                gpus[week.jobs[run.placement.pod.gang].gang.terms.submitter] += run.gpus
        most = max([most, *gpus.values()])
    assert most == USER_CAP


def test_no_student_starts_once_the_budget_is_spent(week):
    runs = [run for run in week.runs if run.job.startswith("students")]

    def hours_by(moment):
        ends = (min(moment, run.end or moment) for run in runs)
        return sum(r.gpus * max(0, end - r.start) for r, end in zip(runs, ends, strict=True)) / HOUR

    assert hours_by(max(run.start for run in runs)) < 1000 <= hours_by(5 * DAY)
    waiting = [each for each in jobs_named(week, "students") if each.started is None]
    assert {each.reason.code for each in waiting} == {"BudgetSpent"}


def test_the_reserved_gpus_are_there_on_the_day(week):
    (deadline,) = jobs_named(week, "deadline")
    assert (deadline.wait, deadline.evictions, deadline.ended) == (0, 0, THURSDAY + 11 * HOUR)
    assert not any(each.evicted_for == deadline.gang.key for each in week.jobs.values())


def test_idle_notebooks_give_way_soon_after_their_time(week):
    for notebook in jobs_named(week, "notebook"):
        last = [run for run in week.runs if run.job == notebook.name][-1]
        assert last.outcome is Outcome.EVICTED
        assert 3 * HOUR <= last.end - last.start < 12 * HOUR


@pytest.fixture
def lab(binaries, tmp_path):
    folder = Folder(tmp_path / "sandbox")
    with sandbox(folder, binaries, Plan(cluster_nodes(None, CLUSTER), scheduler=False)):
        target = {"targets": [urlsplit(folder.load().metrics).netloc]}
        prometheus = Prometheus(tmp_path, {"job_name": "dcgm", "static_configs": [target]})
        with prometheus.running():
            flags = f"--prometheus={prometheus.url}", "--idle-window=4s"
            scheduler = Serve(folder.kubeconfig, tmp_path / "serve.log", *flags)
            try:
                eventually(lambda: scheduler.fetch("/readyz"))
                yield Cluster(folder)
            finally:
                scheduler.kill()
            assert "Traceback" not in scheduler.log.read_text()


def submitted(name, team, user, pods=1, **template):
    made = job(name, pods, 8, "100h", queue=team, template=template)
    made["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = GRACE
    made["metadata"]["labels"]["gangline.dev/user"] = user
    return made


@needs_prometheus
def test_the_same_week_in_a_minute(lab):
    def pods(prefix):
        return {name: pod for name, pod in lab.list("pods").items() if name.startswith(prefix)}

    def live(prefix):
        ready = (p for p in pods(prefix).values() if p["status"]["phase"] == "Running")
        return [pod for pod in ready if "deletionTimestamp" not in pod["metadata"]]

    def reasons(prefix):
        return {scheduled(pod).get("reason") for pod in pods(prefix).values()} - {None}

    def events(kind, name):
        return {reason for reason, _ in lab.events(kind, name)}

    def is_full():
        return 8 * len(live("train")) + 4 * len(live("api")) >= WHOLE_GPUS

    def replicas(count, but=()):
        found = {pod["metadata"]["name"]: pod for pod in live("api")}
        return found if len(found) == count and found.keys().isdisjoint(but) else None

    teams = {each["metadata"]["name"]: each for each in queues(0.01, "5s")}
    service = Deployment("api", 2, 4, queue="serving", nodeSelector=ON_H100).manifest
    service["metadata"] = {"name": "api"}
    notebook = submitted("notebook", "robotics", "u1")
    notebook["spec"]["template"]["metadata"]["annotations"]["gangline.dev/fake-idle-after"] = "0s"
    lab.create(*teams.values(), service, notebook, submitted("train-class-1", "students", "cy"))
    lab.create(*(submitted(f"train-ann-{number}", "vision", "ann") for number in range(5)))
    eventually(lambda: len(live("train-ann")) == 4 and reasons("train-ann") == {"OverUserLimit"})

    eventually(lambda: events("Queue", "students") == {"BudgetLow", "BudgetSpent"}, pause=0.5)
    lab.create(submitted("train-class-2", "students", "cy"))
    eventually(lambda: reasons("train-class-2") == {"BudgetSpent"})
    assert live("train-class-1")

    eventually(lambda: "Idle" in events("Job", "notebook"), pause=0.5)
    lab.create(*(submitted(f"train-{n}", ("speech", "vision")[n % 2], f"u{n}") for n in range(16)))
    eventually(lambda: is_full() and not live("notebook"), pause=0.3)

    lab.patch(service, {"spec": {"replicas": 6}})
    by_day = eventually(lambda: replicas(6), pause=0.3)
    lab.patch(service, {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}})
    rolled = eventually(lambda: replicas(6, but=by_day), pause=0.3)
    for pod in (*by_day.values(), *rolled.values()):
        made, bound = pod["metadata"]["creationTimestamp"], scheduled(pod)["lastTransitionTime"]
        assert parse_timestamp(bound) - parse_timestamp(made) <= GRACE
    lab.patch(service, {"spec": {"replicas": 2}})
    eventually(lambda: replicas(2) and is_full(), pause=0.3)

    booked = reservation(time.time() + 5, time.time() + HOUR)
    lab.patch(teams["llm"], {"spec": {"reservations": [booked]}})
    status = eventually(lambda: lab.get(teams["llm"])["status"].get("reservations"))
    nodes = set(status[0]["nodes"])
    eventually(lambda: nodes.isdisjoint(pod["spec"]["nodeName"] for pod in live("")), pause=0.3)
    lab.create(submitted("deadline", "llm", "author", pods=4))
    eventually(lambda: {pod["spec"]["nodeName"] for pod in live("deadline")} == nodes, pause=0.3)

    shown = gangline("queues", "--kubeconfig", lab.folder.kubeconfig).stdout
    assert "research: each user may have 32 GPUs" in shown
    assert "llm: it has reserved 32 A100 GPUs" in shown
    assert " of 0.01 GPU-hours this week" in shown
