"""The chart's alerts and Grafana dashboard, on a real Prometheus."""

import json
import re
import shutil
import subprocess
from contextlib import suppress

import pytest
import urllib3
import yaml

from gangline.sandbox.children import reserve_port
from tests.support.chart import CHART
from tests.support.commands import eventually, running_beside
from tests.support.manifests import GPU, job, node, priority_class, queue

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("promtool"), reason="install Debian's prometheus"),
]

ALERTS = CHART / "monitoring" / "alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads((CHART / "monitoring" / "grafana.json").read_text())["panels"]

# Each series is its first value, and what it gains in a minute.
HEALTHY = {
    "gangline_leader": (1, 0),
    "gangline_shadow": (0, 0),
    "gangline_bind_failures_total": (3, 0),
    'gangline_drift_total{kind="pods"}': (0, 0),
    'gangline_internal_errors_total{stage="read"}': (0, 0),
    'gangline_pass_seconds_bucket{le="1.0"}': (0, 100),
    'gangline_pass_seconds_bucket{le="5.0"}': (0, 101),
    'gangline_pass_seconds_bucket{le="+Inf"}': (0, 101),
    'gangline_gangs{phase="running"}': (9, 0),
    'gangline_queue_gpus{queue="a",measure="guarantee"}': (16, 0),
    'gangline_queue_gpus{queue="a",measure="used"}': (8, 0),
    'gangline_queue_gpus{queue="a",measure="waiting"}': (9, 0),
    'gangline_longest_wait_seconds{queue="a"}': (86400, 60),
}
TROUBLES = {
    "GanglineDown": {"gangline_leader": (0, 0)},
    "GanglineBindsFail": {"gangline_bind_failures_total": (3, 1)},
    "GanglineDrift": {'gangline_drift_total{kind="pods"}': (0, 1)},
    "GanglineInternalError": {'gangline_internal_errors_total{stage="read"}': (0, 1)},
    "GanglineKindUnlisted": {'gangline_unlisted{kind="jobs"}': (1, 0)},
    "GanglineSlow": {'gangline_pass_seconds_bucket{le="1.0"}': (0, 50)},
    "GanglineGangDamaged": {'gangline_gangs{phase="damaged"}': (1, 0)},
    "GanglineGuaranteeUnmet": {'gangline_queue_gpus{queue="a",measure="waiting"}': (8, 0)},
    "GanglineLongWait": {'gangline_longest_wait_seconds{queue="a"}': (3 * 86400, 60)},
}
NO_TROUBLES = [
    {},
    {"gangline_leader": (0, 0), "gangline_shadow": (1, 0)},
    {'gangline_queue_gpus{queue="a",measure="waiting"}': (0, 0)},
]


def rule_test(changes, *firing):
    series = [
        {"series": name, "values": f"{first}+{step}x70"}
        for name, (first, step) in (HEALTHY | changes).items()
    ]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "70m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
    }
    return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}


def test_each_alert_fires_for_its_own_trouble_alone(tmp_path):
    tests = [rule_test(TROUBLES[rule["alert"]], rule["alert"]) for rule in RULES]
    tests += map(rule_test, NO_TROUBLES)
    (tmp_path / "tests.yaml").write_text(yaml.dump({"rule_files": [str(ALERTS)], "tests": tests}))
    command = ["promtool", "test", "rules", tmp_path / "tests.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def scraped(serve, tmp_path):
    """Starts `serve` and a Prometheus that scrapes it. Yields the latter's API."""
    target = {"job_name": "gangline", "static_configs": [{"targets": [serve().address]}]}
    intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = {"global": intervals, "rule_files": [str(ALERTS)], "scrape_configs": [target]}
    (tmp_path / "prometheus.yaml").write_text(yaml.dump(config))
    address = f"127.0.0.1:{reserve_port()}"

    def ask(route, **fields):
        with suppress(urllib3.exceptions.HTTPError):
            answer = urllib3.request("GET", f"http://{address}/api/v1/{route}", fields=fields)
            assert answer.status in (200, 503), answer.data
            return answer.status == 200 and answer.json()["data"]

    command = ["prometheus", "--config.file=prometheus.yaml", f"--web.listen-address={address}"]
    with running_beside([*command, "--storage.tsdb.path=data"], cwd=tmp_path):
        eventually(lambda: ask("metadata"), pause=0.3)
        yield ask


def test_each_panel_has_data_and_each_alert_names_real_metrics(cluster, scraped):
    fake = node("n", labels={"gangline.dev/fake": "true", "nvidia.com/gpu.product": "H100"})
    cluster.create(fake, queue("a", guarantee={GPU: 8}), priority_class("first", 9))
    cluster.create(job("victim", 1, 8, queue="a"))
    eventually(cluster.bound)
    cluster.create(job("urgent", 1, 8, queue="a", template={"priorityClassName": "first"}))

    targets = [target for panel in PANELS for target in panel["targets"]]
    for target in targets:
        query = target["expr"].replace("$__rate_interval", "1m")
        rows = eventually(lambda query=query: scraped("query", query=query)["result"], pause=0.3)
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= rows[0]["metric"].keys()

    # A metric with labels has no series until its first event, but it is declared.
    declared = {*scraped("metadata"), *scraped("label/__name__/values")}
    named = {
        name for each in (*RULES, *targets) for name in re.findall(r"gangline_\w+", each["expr"])
    }
    assert named - declared == set()
    (group,) = scraped("rules")["groups"]
    assert {(rule["health"], rule["state"]) for rule in group["rules"]} <= {
        ("ok", "inactive"),
        ("ok", "pending"),
    }
