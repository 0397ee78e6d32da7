"""These tests change CRDs and webhooks for good, so each file has a control plane of its own."""

import pytest

from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from tests.live.conftest import cluster, kube_scheduler, serve

__all__ = ["cluster", "kube_scheduler", "serve"]


@pytest.fixture(scope="module")
def folder(binaries, tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("sandbox"))
    with sandbox(folder, binaries, Plan([], scheduler=False)):
        yield folder
