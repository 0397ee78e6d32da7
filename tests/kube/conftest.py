import asyncio

import pytest
import uvloop

from tests.kube.wire import Keys


def pytest_asyncio_loop_factories(item):
    """`serve` runs on uvloop, and its elector and the commands on asyncio's own loop."""
    loops = {"asyncio": asyncio.new_event_loop}
    if item.path.stem in ("test_connections", "test_routes"):
        loops["uvloop"] = uvloop.new_event_loop
    return loops


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path)
