import math

import msgspec
import pytest

from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.requests import pod_requests
from gangline.dialects.fake.pods import DEFAULT_SECONDS, lifetime
from gangline.errors import InputError
from gangline.model.quantity import parse_amount, parse_duration
from tests.support.manifests import container, pod


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "250m", 250),
        ("cpu", 0.1, 100),
        ("cpu", "100u", 1),
        ("cpu", "+.5", 500),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E3", 1000),
        ("memory", "1k", 1000),
        ("memory", "1500m", 2),
    ],
)
def test_quantities_are_exact_and_round_up(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize("text", ["", "16GB", "1K", "-1", "1 Gi", "1e99999", "NaN", "9" * 5000])
def test_a_wrong_quantity_is_refused(text):
    with pytest.raises(InputError, match="is not a quantity"):
        parse_amount("memory", text)


def test_durations():
    assert list(map(parse_duration, ["90s", "1h30m", "250ms", "2d", "7"])) == [
        90,
        5400,
        0.25,
        172800,
        7,
    ]
    for text in ("", "soon", "-5s", "1h 30", "9" * 30):
        with pytest.raises(InputError):
            parse_duration(text)


def read(manifest):
    return msgspec.convert(manifest, PodObject)


@pytest.mark.parametrize(
    ("container_cpu", "pod_level", "millicores"),
    [
        (1, {"requests": {"cpu": 3}}, 3000),
        (1, {"limits": {"cpu": 3}}, 1000),
        (0, {"limits": {"cpu": 3}}, 3000),
    ],
)
def test_pod_level_resources_default_as_on_the_api_server(container_cpu, pod_level, millicores):
    assert (
        dict(pod_requests(read(pod("p", cpu=container_cpu, resources=pod_level))))["cpu"]
        == millicores
    )


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({"command": ["sleep", "30"]}, 30),
        ({"command": ["/bin/sleep"], "args": ["2m"]}, 120),
        ({"command": ["/bin/sh", "-c", "sleep 1.5\n"]}, 1.5),
        ({"command": ["sleep", "infinity"]}, math.inf),
        ({"command": ["sh", "-c", "sleep 30 && train"]}, DEFAULT_SECONDS),
    ],
)
def test_a_fake_pod_lasts_as_long_as_a_plain_sleep(fields, seconds):
    manifest = pod("p", restartPolicy="Never", containers=[container(**fields)])
    assert lifetime(read(manifest)).seconds == seconds


def test_a_fake_service_runs_until_told_otherwise():
    assert lifetime(read(pod("p"))).seconds == math.inf
    assert lifetime(read(pod("p", annotations={"gangline.dev/fake-duration": "1m"}))).seconds == 60
