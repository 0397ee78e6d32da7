import os
import signal
from pathlib import Path

import pytest

from gangline.errors import GanglineError
from gangline.sandbox.binaries import find_binaries
from tests.support.simulating import Files

# A shell's background job ignores SIGINT, and so would every program that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def binaries():
    try:
        return find_binaries()
    except GanglineError as error:
        if os.environ.get("GANGLINE_REQUIRE_SANDBOX"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def shared():
    """Public traces and other projects' manifests, which are not ours to ship."""
    folder = Path(os.environ.get("GANGLINE_SHARED_DIR", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        pytest.skip(f"there is no {folder}; set GANGLINE_SHARED_DIR")
    return folder


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
