"""The chart as helm renders it, and the settings file. tests/e2e installs it."""

from pathlib import Path

import pytest
from typer.main import get_command

from gangline import __version__
from gangline.cli.config import Config
from gangline.cli.main import app
from gangline.dialects.registry import JOBS, KINDS
from gangline.live.persist.kept_logs import SHARDS as LOG_SHARDS
from gangline.live.persist.stories import SHARDS as STORY_SHARDS
from tests.support.chart import CHART, rendered
from tests.support.commands import gangline, one_line_error

pytestmark = pytest.mark.usefixtures("binaries")

READING = {"get", "list", "watch"}
ROLES = ("gangline", "gangline-jobs")


def rules(objects):
    return [rule for each in objects if each["kind"].endswith("Role") for rule in each["rules"]]


def test_a_shadow_has_no_right_to_write_and_installs_nothing_that_intercepts():
    objects = rendered(shadow=True, forbidBypass={"enabled": True}, history={"enabled": True})
    assert {verb for rule in rules(objects) for verb in rule["verbs"]} <= READING
    assert not [each for each in objects if each["apiVersion"].startswith("admission")]
    assert [each["spec"]["replicas"] for each in objects if each["kind"] == "Deployment"] == [1]


def test_by_default_it_has_no_wildcard_and_no_secret_but_its_own():
    objects = rendered()
    assert "*" not in str(rules(objects))
    named = [rule.get("resourceNames") for rule in rules(objects) if "secrets" in rule["resources"]]
    assert named == [_names(LOG_SHARDS), ["gangline-certificate"]]
    assert f"appVersion: {__version__}" in (CHART / "Chart.yaml").read_text()


def test_it_may_store_every_story_and_reads_logs_only_to_keep_them():
    assert ["gangline-state", *_names(STORY_SHARDS)] in [
        rule.get("resourceNames") for rule in rules(rendered())
    ]
    assert "pods/log" in str(rules(rendered(config={"keptLogLines": 5})))
    of_serve = [e for e in rendered(config={"keptLogLines": 0}) if e["metadata"]["name"] in ROLES]
    assert "log" not in str(rules(of_serve))


def _names(shards):
    return [f"{shards.prefix}-{number}" for number in range(shards.size)]


def test_it_may_watch_every_kind_that_it_reads_and_write_its_reasons_on_every_job():
    def lacking(verb, kinds):
        given = [rule for rule in rules(rendered()) if verb in rule["verbs"]]
        pairs = {(g, r) for rule in given for g in rule["apiGroups"] for r in rule["resources"]}
        return {(kind.group, kind.plural) for kind in kinds} - pairs

    assert lacking("watch", KINDS) == set()
    assert lacking("patch", [each.kind for each in JOBS]) == set()


def test_it_reads_unnamed_config_maps_only_in_volcanos_namespace_and_if_asked():
    def where(**values):
        return [
            each["metadata"].get("namespace")
            for each in rendered(**values)
            for rule in rules([each])
            if "configmaps" in rule["resources"] and "list" in rule["verbs"]
            if "resourceNames" not in rule
        ]

    assert (where(), where(volcanoSettings=True)) == ([], ["volcano-system"])


def test_a_trial_may_write_only_in_its_namespaces():
    objects = rendered(config={"onlyNamespaces": ["lab"], "nodeTaint": "trial"})
    bindings = [e for e in objects if e.get("roleRef", {}).get("name") == "gangline-jobs"]
    assert [(e["kind"], e["metadata"]["namespace"]) for e in bindings] == [("RoleBinding", "lab")]


@pytest.mark.parametrize("shadow", [False, True])
def test_serve_accepts_the_settings_that_the_chart_writes(tmp_path, shadow):
    pools = {"pools": [{"maxNodes": 4, "labels": {"pool": "a"}, "allocatable": {"cpu": 8}}]}
    objects = rendered(
        shadow=shadow, history={"enabled": True}, config={"growable": pools, "historyDays": 9}
    )
    (text,) = (
        each["data"]["config.yaml"] for each in objects if "config.yaml" in each.get("data", {})
    )
    (tmp_path / "config.yaml").write_text(text)
    assert gangline("serve", "--check", "--config", tmp_path / "config.yaml").returncode == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("order: strict\nhalflife: 1h", ":2: "),
        ("order: strict\nhalfLife: soon", ":2: 'soon' is not a duration"),
        ("order: random", "'random'; it can be backfill or greedy or learned or strict"),
        ("listen: everywhere", ":1: an address"),
        ("version: 2", ":1: "),
        ("growable:\n  pools: [{maxNodes: 1}]", "labels"),
        ("leaseDuration: 1s", "from 2s"),
        ("notifyUrl: hooks.example.com/secret", "--notify-url is no URL"),
    ],
)
def test_a_mistake_in_the_settings_is_one_line(tmp_path, text, words):
    (tmp_path / "config.yaml").write_text(text)
    assert words in one_line_error(
        gangline("serve", "--check", "--config", tmp_path / "config.yaml")
    )


def test_every_setting_is_a_flag_and_is_in_the_manual():
    flags = {each.name for each in get_command(app).commands["serve"].params}
    assert set(Config.__struct_fields__) - flags == {"version"}
    manual = (Path(__file__).parents[1] / "docs" / "serve.md").read_text()
    assert [key for key in Config.__struct_encode_fields__ if f"`{key}" not in manual] == []
