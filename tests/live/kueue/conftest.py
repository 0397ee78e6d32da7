import pytest

from tests.support.cluster import kubeconfig_as
from tests.support.jobs import kueue_job
from tests.support.kueue import API, await_webhook


@pytest.fixture
def start(cluster, serve):
    def start(*flags, **options):
        scheduler = serve(*flags, **options)
        await_webhook(cluster, kueue_job("probe", 1), lambda made: made["spec"]["suspend"])
        return scheduler

    return start


@pytest.fixture
def as_installed(cluster, start, charts_rights, token, tmp_path):
    """Starts `serve` with the chart's rights, and sees that it was refused nothing."""
    started, config = [], kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    yield lambda *flags: started.append(start(*flags, kubeconfig=config)) or started[-1]
    for each in started:
        assert "is forbidden: User" not in each.log.read_text(), each.log.read_text()


@pytest.fixture(autouse=True)
def no_workloads_left(cluster):
    yield
    cluster.call("DELETE", f"/{API}/namespaces/{cluster.namespace}/workloads")
