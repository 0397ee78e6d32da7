"""`doctor` on a chart whose pods really run."""

import json

from tests.support.commands import eventually, gangline


def test_the_doctor_finds_nothing_wrong_with_the_installation(system):
    def findings():
        found = json.loads(gangline("doctor", "-o", "json").stdout)["findings"]
        return "reaches the webhook" in str(found) and found

    found = eventually(findings)
    topics = {"rights", "chart", "network", "certificate", "keepers"}
    assert [each for each in found if each["topic"] in topics and each["level"] != "ok"] == []
    assert topics <= {each["topic"] for each in found}
    assert "reaches the api port" in str(found)
    assert "not checked" not in str(found)
