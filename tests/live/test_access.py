"""Credentials and rights, judged by the real API server."""

import json
import re
import sys

import pytest

from gangline.sandbox.children import reserve_port
from tests.support.cluster import kubeconfig_as
from tests.support.commands import gangline, one_line_error
from tests.support.manifests import node, pod


def plugin(script):
    api = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": api, "command": sys.executable, "args": ["-c", script]}}


@pytest.mark.usefixtures("charts_rights")
def test_an_exec_plugin_is_run_again_when_its_token_is_refused(cluster, serve, token, tmp_path):
    answers = [
        {
            "apiVersion": "client.authentication.k8s.io/v1",
            "kind": "ExecCredential",
            "status": status,
        }
        for status in ({"token": "expired"}, {"token": token})
    ]
    script = (
        f"import pathlib; ran = pathlib.Path({str(tmp_path / 'ran')!r});"
        f"print({list(map(json.dumps, answers))}[ran.exists()]); ran.touch()"
    )
    scheduler = serve(kubeconfig=kubeconfig_as(cluster, tmp_path / "config", plugin(script)))
    cluster.create(node("n"), pod("a", 8), pod("b", 8))
    cluster.await_bound("a")
    cluster.await_message("b", "room for 0")
    assert "forbidden" not in scheduler.log.read_text()


def test_a_failing_exec_plugin_is_an_error(cluster, tmp_path):
    config = kubeconfig_as(cluster, tmp_path / "config", plugin("raise SystemExit('log in first')"))
    assert "log in first" in one_line_error(gangline("serve", "--kubeconfig", config), 1)


def test_missing_rights_are_named(cluster, token, tmp_path):
    config = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    result = gangline("serve", "--kubeconfig", config)
    assert result.returncode == 1
    assert re.search("cannot list .* is forbidden.*the chart", result.stderr.splitlines()[-1])


def test_an_unreachable_cluster_is_one_line(cluster, tmp_path):
    server, config = f"https://127.0.0.1:{reserve_port()}", tmp_path / "config"
    config.write_text(cluster.folder.kubeconfig.read_text().replace(cluster.server, server))
    line = one_line_error(gangline("serve", "--kubeconfig", config), 1)
    assert f"cannot reach the API server at {server}" in line
