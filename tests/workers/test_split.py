import sys
from types import SimpleNamespace

import pytest

from gangline.workers import BentoStrategy, _split, environments

VISIBLE = "CUDA_VISIBLE_DEVICES"
ON_GPUS = SimpleNamespace(SUPPORTED_RESOURCES=("nvidia.com/gpu", "cpu"))


@pytest.fixture(autouse=True)
def no_driver(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(VISIBLE, raising=False)
    monkeypatch.setitem(sys.modules, "pynvml", None)


def devices(**ratio):
    return ";".join(each[VISIBLE] for each in environments(**ratio))


@pytest.mark.parametrize(
    ("gpus", "per_gpu", "expected"),
    [
        ("0,1", 1.0, "0;1"),
        ("2,7", 2, "2;2;7;7"),
        ("0,1", 2.0, "0;0;1;1"),
        ("2,7", 0.5, "2,7"),
        ("2,7,8,9", 0.5, "2,7;8,9"),
        ("2,7,8,9", 0.25, "2,7,8,9"),
        ("0,1,2,3,4,5", 0.33, "0,1,2;3,4,5"),
        ("2,7,9", 0.5, "2,7"),
        ("2,6,7,8,9", 0.4, "2,6;7,8"),
        ("0,1,2", 0.34, "0,1,2"),
        ("0,1,2,3", 0.6, "0,1;2,3"),
        ("3, 1,-1,2", 1, "3;1"),
        ("GPU-ab-12,MIG-GPU-ab/1/0", 1, "GPU-ab-12;MIG-GPU-ab/1/0"),
    ],
)
def test_the_split_and_its_warning(monkeypatch, caplog, gpus, per_gpu, expected):
    monkeypatch.setenv(VISIBLE, gpus)
    assert devices(workers_per_gpu=per_gpu) == expected
    assert ("GPU 9 is idle" in caplog.text) == ("9" in gpus and "9" not in expected)


@pytest.mark.parametrize(
    ("gpus", "ratio", "problem"),
    [
        ("0", {"workers_per_gpu": 0.5}, "needs 2 of the GPUs, and there are 1"),
        ("", {"gpus_per_worker": 1}, "there are 0"),
        ("0,1,2,3", {"workers_per_gpu": 0.75}, "ambiguous"),
        ("0,1", {"workers_per_gpu": 1.5}, "ambiguous"),
        ("0", {"workers_per_gpu": float("nan")}, "out of range"),
        ("0", {"gpus_per_worker": 0}, "from 1 up"),
        ("0", {"gpus_per_worker": 1, "workers_per_gpu": 1}, "not both"),
        ("0,00", {}, "twice"),
        ("0;1", {}, "indices or UUIDs"),
    ],
)
def test_what_cannot_be_split_is_refused(monkeypatch, gpus, ratio, problem):
    monkeypatch.setenv(VISIBLE, gpus)
    with pytest.raises(ValueError, match=problem):
        environments(**ratio)


def test_the_driver_lists_cards_and_mig_instances(monkeypatch, tmp_path):
    lines = ["GPU 0: A100 (UUID: GPU-a)", "GPU 1: A100 (UUID: GPU-b)"]
    lines += [f"  MIG 3g.40gb Device {i}: (UUID: MIG-{i})" for i in range(2)]
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo '{x}'\n" for x in lines))
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert devices() == "0;MIG-0;MIG-1"
    monkeypatch.setenv(VISIBLE, "7")
    with pytest.raises(ValueError, match="the last GPU"):
        environments()


def test_nvlink_neighbours_go_together(monkeypatch):
    peers = {1: 4, 4: 1, 2: 3, 3: 2}
    nvml = SimpleNamespace(
        NVMLError=KeyError,
        NVML_NVLINK_MAX_LINKS=4,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 5,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetPciInfo=lambda gpu: SimpleNamespace(busId=gpu),
        nvmlDeviceGetNvLinkState=lambda gpu, link: link < 2,
        nvmlDeviceGetNvLinkRemotePciInfo=lambda gpu, link: SimpleNamespace(busId=peers[gpu]),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert devices(gpus_per_worker=2) == "1,4;2,3"


def test_with_no_gpu_the_threads_are_divided(monkeypatch):
    monkeypatch.setattr(_split, "usable_cpus", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    plan = environments(workers_per_gpu=3)
    assert [each["OMP_NUM_THREADS"] for each in plan] == ["3", "3", "2"]
    assert {(each["MKL_NUM_THREADS"], each[VISIBLE]) for each in plan} == {("1", "-1")}


def test_a_runners_request_counts_among_the_visible_gpus(monkeypatch):
    def second(asked):
        return BentoStrategy.get_worker_env(ON_GPUS, {"nvidia.com/gpu": asked}, 1, 1)[VISIBLE]

    assert second([2, 7]) == "7"
    monkeypatch.setenv(VISIBLE, "4,5,6")
    assert (second(2), second("0,2")) == ("5", "6")
    for asked in (4, [-1, 0], 1):
        with pytest.raises(ValueError):
            second(asked)


@pytest.mark.parametrize(("has_threads", "workers", "threads"), [(True, 2, "2"), (False, 8, "1")])
def test_a_runner_with_no_gpu(has_threads, workers, threads):
    runnable = SimpleNamespace(SUPPORTED_RESOURCES=(), SUPPORTS_CPU_MULTI_THREADING=has_threads)
    arguments = runnable, {"cpu": "3500m"}, 2
    assert BentoStrategy.get_worker_count(*arguments) == workers
    assert BentoStrategy.get_worker_env(*arguments, 1)["OMP_NUM_THREADS"] == threads
