"""A trace means the same however it was saved, or is refused for a reason that it names."""

import pytest

from gangline.errors import InputError
from gangline.sim.traces import read_trace
from tests.support.commands import gangline


@pytest.fixture
def read(tmp_path):
    def read(*rows):
        lines = [f"j{number};{row};1" for number, row in enumerate(rows)]
        (tmp_path / "t.csv").write_text(
            "\n".join(["My jobs", "", "Job;Submit;Duration;GPUs", *lines]), "utf-8-sig"
        )
        return [
            (job.submitted, job.duration) for job in read_trace(tmp_path / "t.csv", [], timed=True)
        ]

    return read


@pytest.mark.parametrize(
    "dates",
    [
        ("2026-03-01 09:00", "2026-03-13T14:30:00"),
        ("2026-03-01T09:00:00Z", "2026-03-13T16:30:00+02:00"),
        ("01.03.2026 09:00", "13.03.2026 14:30"),
        ("01/03/2026 09:00", "13/03/2026 14:30"),
        ("3/1/26 9:00 AM", "3/13/26 2:30 PM"),
        ("2026/03/01 09:00", "2026/03/13 14:30"),
        ("1-Mar-2026 09:00", "March 13, 2026 14:30"),
    ],
)
def test_dates_count_from_the_earliest(read, dates):
    assert read(*(f"{each};60" for each in dates)) == [(0, 60), (12 * 86400 + 19800, 60)]


@pytest.mark.parametrize("text", ["5400", "1h30m", "1h 30m", "1,5h", "1:30:00", "0-01:30:00"])
def test_durations(read, text):
    assert read(f"0;{text}") == [(0, 5400)]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (
            ["03/04/2026;60", "05/04/2026;60"],
            ":4: submit: '03/04/2026' could have its day or its month",
        ),
        (["13/04/2026;60", "04/13/2026;60"], ":5: .* in another order"),
        (["2026-03-01;60", "2026-03-01T00:00Z;60"], "only some of the dates .* time zone"),
        (["2026-03-01;60", "600;60"], "other rows have dates"),
        (["March 13;60"], "is not a date"),
        (["2026-03-01 09:00 XYZT;60"], "is not a date"),
        (["0;1:30"], "could be hours or minutes"),
        (["0;1.500"], "could mean two things"),
    ],
)
def test_what_could_mean_two_things_is_named(read, rows, words):
    with pytest.raises(InputError, match=words):
        read(*rows)


@pytest.mark.parametrize(("first", "is_doubted"), [("46095.375", True), ("0", False)])
def test_seconds_that_may_be_a_spreadsheets_dates_get_a_note(tmp_path, first, is_doubted):
    (tmp_path / "t.csv").write_text(f"job,submit,duration,gpus\na,{first},1,1\nb,46096.5,1,1\n")
    shown = gangline("simulate", "--trace=t.csv", cwd=tmp_path).stdout
    assert ("day numbers" in shown) is is_doubted


def test_names_stay_text_in_csv_and_the_terminal(tmp_path):
    (tmp_path / "t.csv").write_text('job,submit,duration,gpus\n"=1+1",0,1,1\n\x1b[2J[red],0,1,1\n')
    shown = gangline("simulate", "--trace=t.csv", "--placements=p.csv", cwd=tmp_path).stdout
    assert "?[2J[red]" in shown
    names = [line.split(",")[0] for line in (tmp_path / "p.csv").read_text().splitlines()[1:]]
    assert names == ["'=1+1", "?[2J[red]"]
