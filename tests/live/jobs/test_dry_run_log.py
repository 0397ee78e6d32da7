"""Which refusals of a dry run are worth a line in the log."""

import logging
from types import SimpleNamespace

import pytest

from gangline.dialects.reader.reader import Reader
from gangline.kube.client import ApiError
from gangline.live.jobs.dry_runs import DryRuns
from gangline.model.facts import GangKey


@pytest.mark.parametrize(
    ("refusal", "lines"),
    [
        ("a policy forbids this pod", 1),
        ("unable to create new content in namespace team because it is being terminated", 0),
    ],
)
async def test_a_refusal_is_logged_once_unless_the_namespace_is_being_deleted(
    refusal, lines, caplog
):
    class Refused(DryRuns):
        async def _dry_run(self, question):
            raise ApiError(403, refusal)

    caplog.set_level(logging.INFO)
    dry_runs = Refused(None, Reader(["gangline"]), None, None)
    question = SimpleNamespace(gang=GangKey("team", "job", "Job"), digest="d")
    assert [await dry_runs._ask(question) for _ in range(2)] == [None, None]
    assert caplog.text.count(refusal) == lines
