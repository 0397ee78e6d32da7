import signal
import ssl
import stat
import subprocess
from contextlib import suppress

import psutil
import pytest
import urllib3

from gangline.sandbox.folder import Folder
from tests.support.cluster import Cluster
from tests.support.commands import GANGLINE, eventually, gangline, gangline_json, one_line_error
from tests.support.manifests import pod


@pytest.fixture
def path(binaries, tmp_path):
    yield tmp_path / "box"
    gangline("sandbox", "down", "--dir", tmp_path / "box")


def processes_of(path):
    """Found by where they run and what they were told, not by the sandbox's own record."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(path) in " ".join([process.cwd(), *process.cmdline()]):
                found.append(process)
    return found


def test_a_sandbox_is_private_schedules_for_other_names_and_leaves_nothing(path):
    details = gangline_json("sandbox", "up", "--dir", path, "--nodes", 1)
    assert gangline_json("sandbox", "status", "--dir", path) == details
    assert "already" in one_line_error(gangline("sandbox", "up", "--dir", path), 1)

    cluster = Cluster(Folder(path))
    cluster.create(*(pod(name, schedulerName=name) for name in ("volcano", "default-scheduler")))
    cluster.await_bound("volcano", "default-scheduler")

    modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in path.iterdir()}
    assert modes == {"kubeconfig": 0o600, "state": 0o700}
    processes = processes_of(path)
    listening = [c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert (len(processes), [each.ip for each in listening]) == (5, ["127.0.0.1"] * 5)
    assert not psutil.Process(details["processes"]["etcd"]).net_connections()

    stranger = urllib3.PoolManager(
        ssl_context=ssl.create_default_context(cafile=path / "state" / "ca.crt"), retries=False
    )
    assert stranger.request("GET", f"{details['server']}/version").status == 401
    status = cluster.call("GET", "/api/v1/nodes/h100-0")["status"]
    port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    with pytest.raises(urllib3.exceptions.HTTPError):
        stranger.request("GET", f"https://127.0.0.1:{port}/containerLogs/default/volcano/main")

    assert gangline("sandbox", "down", "--dir", path).returncode == 0
    assert (processes_of(path), list(path.iterdir())) == ([], [])
    assert gangline("sandbox", "status", "--dir", path).returncode == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_start_leaves_no_process(path, how):
    starter = subprocess.Popen([*GANGLINE, "sandbox", "up", "--dir", path], stderr=subprocess.PIPE)
    eventually(lambda: (record := Folder(path).load()) and "kube-apiserver" in record.processes)
    starter.send_signal(how)
    assert b"Traceback" not in starter.communicate()[1]
    eventually(lambda: not processes_of(path), seconds=20 if how == signal.SIGKILL else 0)


def test_a_killed_sandbox_takes_its_children_along_and_can_start_again(path):
    details = gangline_json("sandbox", "up", "--dir", path, "--no-scheduler")
    psutil.Process(details["processes"]["supervisor"]).kill()
    eventually(lambda: not processes_of(path))
    assert gangline_json("sandbox", "up", "--dir", path, "--no-scheduler")["ready"]


def test_a_failed_start_says_why_and_leaves_no_process(path, binaries, tmp_path):
    for name in ("etcd", "kube-controller-manager", "kubectl"):
        (tmp_path / name).symlink_to(binaries / name)
    command = ["sandbox", "up", "--dir", path, "--bin-dir", tmp_path]
    assert "lacks kube-apiserver" in one_line_error(gangline(*command))

    (tmp_path / "kube-apiserver").write_text("#!/bin/sh\necho no good; exit 1\n")
    (tmp_path / "kube-apiserver").chmod(0o755)
    assert "kube-apiserver exited: no good" in one_line_error(gangline(*command), 1)
    assert processes_of(path) == []


def test_a_folder_with_someones_kubeconfig_is_left_alone(path):
    path.mkdir()
    (path / "kubeconfig").write_text("precious")
    assert "is in the way" in one_line_error(gangline("sandbox", "up", "--dir", path))
    gangline("sandbox", "down", "--dir", path)
    assert (path / "kubeconfig").read_text() == "precious"
