"""A real Prometheus on loopback, under a path prefix."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest
import urllib3
import yaml

from gangline.sandbox.children import reserve_port
from tests.support.commands import eventually, running_beside

needs_prometheus = pytest.mark.skipif(
    not shutil.which("promtool"), reason="install Debian's prometheus"
)


class Prometheus:
    def __init__(self, folder, *scrapes):
        self._folder, self._address = folder, f"127.0.0.1:{reserve_port()}"
        self.url = f"http://{self._address}/prefix"
        config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": list(scrapes)}
        (folder / "prometheus.yaml").write_text(yaml.dump(config))

    def backfill(self, lines):
        """Store samples of the past, given as lines of OpenMetrics."""
        (self._folder / "past").write_text("\n".join([*lines, "# EOF", ""]))
        command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "past", "data"]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True)

    @contextmanager
    def running(self):
        command = ["prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
        command += [f"--web.listen-address={self._address}", f"--web.external-url={self.url}"]
        with running_beside(command, cwd=self._folder):
            eventually(self._is_ready, pause=0.2)
            yield self

    def _is_ready(self):
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"{self.url}/-/ready", retries=False).status == 200
