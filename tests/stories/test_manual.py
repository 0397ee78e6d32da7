"""Every command that the README and the manual show, as it stands there, in a shell."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.commands import eventually, gangline, running_beside
from tests.support.manifests import GPU, job, node, queue
from tests.support.tools import HELM, installed

ROOT = Path(__file__).parents[2]
SCHEDULER = False

# These run until they are interrupted, and are known to work by what they print.
ENDLESS = {
    r"gangline serve(?!.*--check)": "serving as",
    r"gangline logs -f": "[0]",
    r"gangline sandbox join": "metrics",
}
# One is what runs this, and tests/test_demo.py has the other.
RECIPES = {"make test": "pytest", "make demo": "gangline demo"}
SAVED_FILE = r"Save\s+this\s+as\s+`(\S+)`.*?```\w+\n(.*?)```"
FILES = {
    "config.yaml": "order: greedy",
    "cluster.yaml": "pools: [{nodes: 8}]",
    "queues.yaml": yaml.safe_dump(queue("vision")),
    "trace.csv": "job,submit,duration,gpus,pods\na,0,1h,8,12\nb,60,1h,8,8",
    "cluster04.csv": "job_id,submission_time,duration,num_gpu\na,0,600,16",
    "my-code/train.py": "print()",
    "serve.py": "print()",
    "embed.py": "print()",
}


def commands_of(page):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.S):
        if language == "sh":
            yield from (line.partition("#")[0].strip() for line in block.splitlines())
        elif language == "console":
            yield from re.findall(r"^\$ (.*)", block, re.M)
        elif language == "python" and "import " in block:
            yield f"python - <<'END'\n{block}END"


PAGES = [page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if any(commands_of(page))]


class Terminal:
    def __init__(self, folder, box, binaries):
        self._folder, self._box = folder, box
        for name, text in FILES.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text + "\n")
        for name in ("jobs", "my-manifests"):
            shutil.copytree(ROOT / "src" / "gangline" / "examples", folder / name)
        for name in ("src", "chart"):
            (folder / name).symlink_to(ROOT / name)
        programs = Path(sys.executable).parent, binaries, installed(HELM) / "bin"
        self._environment = {
            "PATH": os.pathsep.join([*map(str, programs), os.defpath]),
            "HOME": str(folder),
            "GANGLINE_BIN_DIR": str(binaries),
            "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7",
        }

    def run(self, command):
        own = self._folder / ".local" / "state" / "gangline" / "sandbox" / "kubeconfig"
        kubeconfig = own if own.exists() else self._box.folder.kubeconfig
        words = next((w for pattern, w in ENDLESS.items() if re.match(pattern, command)), None)
        log = self._folder / "output"
        with (
            log.open("w") as output,
            running_beside(
                [
                    "bash",
                    "-o",
                    "pipefail",
                    "-c",
                    f"exec {command}" if words else f"{command}\nexit",
                ],
                cwd=self._folder,
                env=self._environment | {"KUBECONFIG": str(kubeconfig)},
                stdout=output,
                stderr=output,
            ) as shell,
        ):
            if words:
                eventually(lambda: words in log.read_text() or shell.poll() is not None)
                if "--history" in command:
                    eventually(
                        lambda: any(f.stat().st_size for f in self._folder.glob("*/*.jsonl"))
                    )
                shell.send_signal(signal.SIGINT)
            status = shell.wait(120)
        said = f"{command}\n{log.read_text()}"
        assert status in ((0, 130) if words else (0,)), said
        assert (words or "") in log.read_text() and "Traceback" not in said, said


@pytest.fixture(scope="module")
def lab(box):
    """A cluster with the queue, the job and the node that the manual speaks of."""
    train = job("train", 9, 8, queue="vision", template={"schedulerName": "volcano"})
    kwok = node("kwok", 0, taints=[{"key": "kwok.x-k8s.io/node", "effect": "NoSchedule"}])
    kwok["metadata"]["annotations"] = {"kwok.x-k8s.io/node": "fake"}
    box.create(queue("vision", guarantee={GPU: 8}), train, kwok)
    return box


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
@pytest.mark.slow
def test_every_command_works(page, lab, binaries, tmp_path):
    terminal = Terminal(tmp_path, lab, binaries)
    try:
        if page.name == "run.md":  # Its jobs need a scheduler.
            terminal.run("gangline sandbox up --instant")
        for name, text in re.findall(SAVED_FILE, page.read_text(), re.S):
            (tmp_path / name).write_text(text)
        for command in commands_of(page):
            if command in RECIPES:
                recipe = subprocess.check_output([*command.split(), "--dry-run"], cwd=ROOT)
                assert RECIPES[command] in recipe.decode()
            else:
                terminal.run(command)
    finally:
        gangline("sandbox", "down", "--dir", tmp_path / ".local/state/gangline/sandbox")
