"""Manifests through the simulator and through `check`, with no files to write by hand."""

import csv
import json
from dataclasses import replace

from gangline.inputs.cluster import FakeCluster, cluster_nodes
from gangline.model.policy import Policy
from gangline.sim.check import check
from gangline.sim.run import report_on
from gangline.sim.scenario import Scenario


def simulate(
    nodes, manifests=(), trace=None, *, policy=None, fill=False, placements=None, **settings
):
    """`nodes` are Node manifests or a FakeCluster. `settings` are fields of the Scenario."""
    cluster = nodes if isinstance(nodes, FakeCluster) else FakeCluster(nodes)
    scenario = Scenario.of_files(cluster, manifests, trace, timed=not fill)
    scenario = replace(scenario, policy=policy or Policy(), **settings)
    return report_on(scenario, fill=fill, placements=placements)


class Files:
    def __init__(self, folder):
        self._path = folder / "manifests.yaml"

    def write(self, *manifests):
        self._path.write_text("\n---\n".join(json.dumps(each, indent=1) for each in manifests))
        return self._path

    def simulate(self, nodes, *manifests):
        """`nodes` is a number of them, or their manifests. Returns the jobs by name."""
        nodes = cluster_nodes(nodes, None) if isinstance(nodes, int) else nodes
        return {job.name: job for job in simulate(nodes, [self.write(*manifests)]).jobs}

    def starts(self, nodes, *manifests):
        return {name: job.started for name, job in self.simulate(nodes, *manifests).items()}

    def check(self, *manifests):
        return check([self.write(*manifests)])

    def said(self, level, *manifests):
        return " ".join(
            note.message for note in self.check(*manifests).notes if note.level == level
        )

    def runs(self, nodes, *manifests):
        """When each pod started and ended."""
        placements = self._path.with_name("placements.csv")
        simulate(nodes, [self.write(*manifests)], placements=placements)
        rows = csv.DictReader(placements.read_text().splitlines())
        return sorted((float(row["start"]), float(row["end"])) for row in rows)
