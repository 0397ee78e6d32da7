"""What workers make of an `nvidia-smi` that fails."""

import pytest

from gangline.errors import GanglineError
from gangline.workers import environments

VISIBLE = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def smi(monkeypatch, tmp_path):
    def install(message, code):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{message}'\nexit {code}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(VISIBLE, raising=False)
    return install


def test_its_message_is_the_error_unless_the_variable_names_the_gpus(smi, monkeypatch):
    smi("Failed to initialize NVML: Unknown Error", 255)
    with pytest.raises(GanglineError, match="Failed to initialize NVML"):
        environments()
    monkeypatch.setenv(VISIBLE, "1")
    assert [each[VISIBLE] for each in environments()] == ["1"]


def test_a_driver_with_no_cards_leaves_the_cpus(smi):
    smi("No devices were found", 6)
    assert [each[VISIBLE] for each in environments()] == ["-1"]
