"""Seeded damage to all that we parse. The only outcomes are a result and one clear line."""

import json
import math
import os
import random
from contextlib import contextmanager
from pathlib import Path

import pytest

from gangline.dialects.core import keys
from gangline.errors import InputError
from gangline.inputs.cluster import cluster_nodes
from gangline.inputs.moments import parse_moment
from gangline.model.quantity import parse_amount, parse_duration, parse_span
from gangline.records.history import History
from gangline.records.snapshot import read_snapshot
from gangline.sim.recordings.split import take_apart
from gangline.sim.scenario import Scenario
from gangline.views.overview import overview
from gangline.views.usage import COLUMNS, usage
from gangline.views.view import View
from tests.support.manifests import gang, job
from tests.support.simulating import simulate

RELEASED = Path(__file__).parent / "fixtures" / "v1"
ROUNDS = 10 * int(os.environ.get("GANGLINE_TEST_SEEDS", "30"))
PIECES = (
    *"019.,;:-+eEmkhds%|/=\"'[{ \t\n\0\ufeff\u0663\u00b2",
    "",
    "-1",
    "e9",
    "e999",
    "Gi",
    "Ei",
    "nan",
    "inf",
    "true",
    "0x1",
    "1_0",
    "0.000000001",
    "9" * 30,
    "9" * 5000,
)
VALUES = (None, True, -1, 0, 1, 2**31, 2**63, 1e300, 0.5, "", "x", "inf", "nan", [], {}, [[]], [""])
TRACES = (
    "job,submit,duration,gpus,pods,min_pods,cpu,memory,priority,queue,time_limit,preemptible\n"
    "a,0,1h,8,2,1,4,1Gi,1,q,2h,true\nb,10,1:30:00,0.5,1,1,500m,2Gi,0,r,,",
    "job;submit;duration;gpus\na;2026-03-01 10:00;1,5;1\nb;2026-03-13 11:00;90;0,25",
    "job_id,submission_time,duration,num_gpu\na,0,600,12\nb,5,60,1",
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time\n"
    "a,4000,1024,1,500,,0,90\nb,1000,512,2,1000,T4|V100,5,70",
)


@pytest.fixture
def chance():
    return random.Random(1)


@pytest.fixture
def attempt():
    outcomes = set()

    @contextmanager
    def attempt(given):
        try:
            yield
            outcomes.add("read")
        except InputError as error:
            assert 10 < len(str(error)) < 600, f"{given!r:.300} gave {error}"
            outcomes.add("refused")
        except Exception as error:
            error.add_note(f"given: {given!r:.3000}")
            raise

    yield attempt
    assert outcomes == {"read", "refused"}


def garbled(chance, text):
    for _ in range(chance.randint(1, 2)):
        start = chance.randint(0, len(text))
        text = text[:start] + chance.choice(PIECES) + text[start + chance.randint(0, 3) :]
    return text


def with_one_value_changed(chance, text):
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    holder, key = chance.choice([*places(data := json.loads(text))])
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = chance.choice(VALUES)
    return json.dumps(data)


def damaged(chance, text):
    return chance.choice([garbled, *[with_one_value_changed] * 5])(chance, text)


@pytest.mark.parametrize(
    ("parse", "samples"),
    [
        (lambda text: parse_amount("memory", text), ["500m", "1.5Gi", "1e3", "8"]),
        (parse_duration, ["90s", "1h30m", "2.5d", "600"]),
        (parse_span, ["1-12:00:00", "1:30:00", "12h"]),
        (lambda text: parse_moment("--at", text, 2e9), ["2026-03-01 10:00", "30d", "1 March 2026"]),
    ],
)
def test_quantities_and_times(chance, attempt, parse, samples):
    for _ in range(10 * ROUNDS):
        with attempt(text := garbled(chance, chance.choice(samples))):
            assert math.isfinite(parse(text))


def test_annotations(chance, attempt, files):
    names = [value for value in vars(keys).values() if str(value).startswith("gangline.dev/")]
    samples = ("1", "0.5", "2h", "true", "20Gi", "0,1", "2026-03-01T10:00:00Z", '{"a": "b"}')
    for _ in range(2 * ROUNDS):
        notes = {
            name: garbled(chance, sample) if chance.random() < 0.6 else sample
            for name, sample in zip(chance.sample(names, 3), chance.sample(samples, 3), strict=True)
        }
        pods = gang("g", 2, chance.randint(0, 1), annotations=notes)
        with attempt(notes):
            files.simulate(1, job("j", 2, 1, annotations=notes), *pods)


def test_traces(chance, attempt, tmp_path):
    for _ in range(2 * ROUNDS):
        (path := tmp_path / "t.csv").write_text(text := garbled(chance, chance.choice(TRACES)))
        with attempt(text):
            simulate(cluster_nodes(2, None), trace=path)


def test_snapshots(chance, attempt, tmp_path):
    for _ in range(ROUNDS):
        text = damaged(chance, (RELEASED / "snapshot.json").read_text())
        (path := tmp_path / "s.json").write_text(text)
        with attempt(path):
            overview(View.of(read_snapshot(path)))


def test_history(chance, attempt, tmp_path):
    (kept,) = (RELEASED / "history").iterdir()
    for _ in range(ROUNDS):
        lines = kept.read_text().splitlines()
        number = chance.choice([0, *[chance.randrange(len(lines))] * 3])
        lines[number] = damaged(chance, lines[number])
        (path := tmp_path / kept.name).write_text("\n".join(lines))
        with attempt(lines[number]):
            usage(History(path), None, None, COLUMNS)
            steps = list(History(path).steps())
            Scenario(take_apart(steps), until=steps[-1].at).play()
