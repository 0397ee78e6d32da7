"""The Helm chart, through the real helm."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support.tools import HELM, installed

CHART = Path(__file__).parents[2] / "chart"


def helm(*arguments, **values):
    command = [installed(HELM) / "bin" / "helm", *arguments]
    if values:
        command += ["-f", "-"]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def rendered(namespace="gangline-system", **values):
    text = helm("template", "gangline", CHART, "-n", namespace, **values)
    return [each for each in yaml.safe_load_all(text) if each]
