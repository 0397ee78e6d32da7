"""GPUs as managed clouds and DRA drivers present them, through the simulator."""

import csv
from pathlib import Path

from gangline.inputs.cluster import cluster_nodes
from tests.support.simulating import simulate

CASES = Path(__file__).parent / "cases" / "cloud-gpus"


def starts(cluster, *manifests, **options):
    nodes = cluster_nodes(None, CASES / f"{cluster}-cluster.yaml")
    report = simulate(nodes, [CASES / f"{name}.yaml" for name in manifests], **options)
    return {job.name: job.started for job in report.jobs}


def test_a_model_and_its_memory_are_known_from_gkes_label():
    names = "by-model", "by-memory", "share-by-memory"
    assert starts("gke", "no-gfd-labels") == dict.fromkeys(names, 0)


def test_a_cap_on_that_model_binds():
    assert starts("gke", "model-cap-without-labels") == {"eight": None}


def test_gkes_mig_instances_are_no_whole_cards():
    assert starts("gke-sliced", "four-whole-gpus") == {"four": None}


def test_a_plain_request_runs_on_a_dra_node_if_a_class_serves_it():
    assert starts("dra", "four-whole-gpus") == {"four": None}
    assert starts("dra", "four-whole-gpus", "dra-extended-class") == {"four": 0}


def test_two_queues_get_even_parts_of_amds_gpus(tmp_path):
    starts("amd", "amd-fair-share", placements=(out := tmp_path / "out.csv"))
    rows = list(csv.DictReader(out.read_text().splitlines()))
    for hour in range(6):
        now = [row["job"] for row in rows if float(row["start"]) == 3600 * hour]
        assert sorted(now) == ["large", *["small"] * 4]
