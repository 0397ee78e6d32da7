"""The real BentoML starts workers, each of which writes down the GPUs that it sees."""

import os
import subprocess
from pathlib import Path

import psutil
import pytest

from gangline.sandbox.children import reserve_port
from tests.support.commands import eventually

ROOT = Path(__file__).parents[2]
BENTOML = ROOT / ".venv" / "bentoml" / "bin" / "bentoml"

PREAMBLE = """
import os, pathlib, bentoml
from gangline import workers

def report():
    pathlib.Path(f"{os.environ['GANGLINE_WORKER']}={os.environ['CUDA_VISIBLE_DEVICES']}").touch()
"""
SERVICE = """
workers.pick_gpus(gpus_per_worker=2)

@bentoml.service(workers=2)
class svc:
    def __init__(self):
        report()
"""
RUNNER = """
class Model(bentoml.legacy.Runnable):
    SUPPORTED_RESOURCES = ("nvidia.com/gpu",)
    SUPPORTS_CPU_MULTI_THREADING = True

    def __init__(self):
        report()

    @bentoml.legacy.Runnable.method()
    def predict(self): ...

runner = bentoml.legacy.Runner(Model, name="model", scheduling_strategy=workers.BentoStrategy)
svc = bentoml.legacy.Service("svc", runners=[runner])
"""


@pytest.mark.parametrize("code", [SERVICE, RUNNER], ids=["service", "runner"])
def test_bentoml_starts_workers_with_their_own_gpus(tmp_path, code):
    if not BENTOML.exists():
        pytest.skip(f"there is no {BENTOML}; `make test` installs it")
    (tmp_path / "app.py").write_text(PREAMBLE + code)
    variables = {
        "CUDA_VISIBLE_DEVICES": "2,7,8,9",
        "PYTHONPATH": str(ROOT / "src"),
        "BENTOML_HOME": str(tmp_path / "home"),
        "BENTOML_DO_NOT_TRACK": "True",
        "BENTOML_CONFIG_OPTIONS": "runners.workers_per_resource=0.5 api_server.workers=1",
    }
    command = [BENTOML, "serve", "app:svc", "--host=127.0.0.1", f"--port={reserve_port()}"]
    with subprocess.Popen(command, env=os.environ | variables, cwd=tmp_path) as server:
        try:
            eventually(lambda: len([*tmp_path.glob("*=*")]) == 2 or server.poll() is not None)
            assert sorted(each.name for each in tmp_path.glob("*=*")) == ["0=2,7", "1=8,9"]
        finally:
            children = psutil.Process(server.pid).children() if server.poll() is None else []
            for each in (server, *children):
                each.kill()
