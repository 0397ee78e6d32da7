"""What `gangline run` makes of its flags."""

import os
import subprocess
from base64 import b64decode

import pytest
import yaml

from gangline import JobSpec
from gangline.client import defaults
from gangline.client.manifest import bundle
from gangline.errors import InputError
from gangline.views.free import Model
from tests.support.commands import gangline, gangline_json

GIB = 2**30
MODELS = [
    Model("NVIDIA-H100-80GB-HBM3", 4, 32, 32, 8, 81920, 26_000, 240 * GIB),
    Model("NVIDIA-A10", 4, 16, 16, 4, 24576, 8_000, 40 * GIB),
]


def container(*command, **flags):
    job = bundle(JobSpec("i", command, name="j", **flags), "ns", MODELS).job
    return job["spec"]["template"]["spec"]["containers"][0]


def variables(**flags):
    return {each["name"]: each.get("value") for each in container(**flags)["env"]}


@pytest.mark.parametrize(
    ("flags", "cpu", "memory"),
    [
        ({"gpus": 8}, "208", "1920Gi"),
        ({"gpus": 2}, "16", "80Gi"),
        ({"gpus": 2, "gpu_model": "h100"}, "52", "480Gi"),
        ({"gpus": 0.25, "gpu_model": "H100"}, "6500m", "60Gi"),
        ({"gpu_memory": "12Gi", "gpu_model": "A10", "cpu": "1"}, "1", "20Gi"),
    ],
)
def test_cpu_and_memory_are_the_gpus_share_of_the_leanest_node(flags, cpu, memory):
    assert container(**flags)["resources"]["requests"] == {"cpu": cpu, "memory": memory}


def test_torchrun_finds_its_flags():
    wanted = {"PET_NNODES": "4", "PET_NPROC_PER_NODE": "8", "PET_MASTER_ADDR": "j-0.j"}
    assert variables(pods=4, gpus=8).items() >= wanted.items()
    assert variables(pods=4, min_pods=2)["PET_NNODES"] == "2:4"


@pytest.mark.parametrize(
    ("array", "tasks"), [("5-7", "567"), ("1-9:4%2", "159"), ("8,1,3", "138"), ("4", "4")]
)
def test_each_task_of_a_sweep_learns_its_number(array, tasks):
    command = [
        word.replace("$$", "$")
        for word in container("printenv", "GANGLINE_TASK", array=array)["command"]
    ]
    given = {name: value for name, value in variables(array=array).items() if value}
    environments = (
        os.environ | given | {"JOB_COMPLETION_INDEX": str(i)} for i in range(len(tasks))
    )
    assert (
        "".join(subprocess.check_output(command, env=e, text=True).strip() for e in environments)
        == tasks
    )


def test_kubernetes_is_kept_from_expanding_the_command():
    assert container("echo", "$(HOME) $$ $HOME")["command"] == ["echo", "$$(HOME) $$$$ $HOME"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"gpus": 1.5}, "whole number"),
        ({"gpus": float("nan")}, "whole number"),
        ({"time": "90"}, "give it a unit"),
        ({"time": "1:30"}, "hours or minutes"),
        ({"memory": "16"}, "16Gi"),
        ({"pods": 2, "min_pods": 3}, "--min-pods"),
        ({"array": "9-1"}, "0-49%8"),
        ({"array": "0-9", "pods": 2}, "leave out --pods"),
        ({"name": "My_Job"}, "lower-case"),
        ({"time": 3600}, "time has the wrong type"),
        ({"volumes": "data:/data"}, "volumes has the wrong type"),
        ({"volumes": ["data"]}, "CLAIM:/data"),
    ],
)
def test_mistakes_are_named(flags, words):
    with pytest.raises(ValueError, match=words):
        JobSpec("i", **flags)


def test_code_is_shipped_without_what_may_be_secret(tmp_path):
    for name in ("train.py", "lib/model.py", ".env", "keys/id", ".gitignore"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("keys" if name == ".gitignore" else name)
    (tmp_path / "link").symlink_to(tmp_path / ".env")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    made = bundle(JobSpec("i", code=tmp_path), "ns", [])
    items = made.job["spec"]["template"]["spec"]["volumes"][-1]["configMap"]["items"]
    shipped = {i["path"]: b64decode(made.dependents[-1]["binaryData"][i["key"]]) for i in items}
    assert shipped == {"lib/model.py": b"lib/model.py", "train.py": b"train.py"}
    with pytest.raises(InputError, match="ignored by git"):
        bundle(JobSpec("i", code=tmp_path / "keys"), "ns", [])
    (tmp_path / "weights.bin").write_bytes(bytes(2_000_000))
    with pytest.raises(InputError, match=r"largest file is weights\.bin"):
        bundle(JobSpec("i", code=tmp_path), "ns", [])


def test_saved_defaults_give_way_to_flags(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("TOKEN", "mine")
    defaults.save({"image": "i", "gpus": 8, "pods": 4, "env": ["A=1", "TOKEN"]})
    defaults.save({"queue": "y"})
    assert "mine" not in (tmp_path / "gangline" / "run.yaml").read_text()
    spec = defaults.spec_of({"gpu_memory": "1Gi", "array": "0-3", "env": ["A=2"]}, ())
    assert (spec.queue, spec.gpus, spec.pods, spec.env) == ("y", 1, 1, {"A": "2", "TOKEN": "mine"})


def test_the_printed_manifest_is_a_gang_and_needs_no_cluster(tmp_path):
    flags = (
        "--image=i",
        "--name=j",
        "--pods=2",
        "--gpus=8",
        "--time=1-00:00:00",
        "-e",
        "A=y",
        "-o",
        "yaml",
    )
    environment = os.environ | {
        "KUBECONFIG": str(tmp_path / "none"),
        "XDG_CONFIG_HOME": str(tmp_path),
    }
    text = gangline("run", *flags, "--", "x", env=environment).stdout
    (tmp_path / "job.yaml").write_text(text)
    assert [each["kind"] for each in yaml.safe_load_all(text)] == ["Job", "Service"]
    assert 'value: "y"' in text
    assert [
        (g["pods"], g["gpus"]) for g in gangline_json("check", tmp_path / "job.yaml")["gangs"]
    ] == [(2, 16)]
