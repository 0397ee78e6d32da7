"""Runs `gangline serve` with an error planted in each stage, for the objects named after it.

The errors are raised for as long as the file in $PLANTED exists.
"""

import os
from pathlib import Path

from gangline.cli.main import main
from gangline.dialects.reader import reader
from gangline.live import webhook
from gangline.live.bind.volumes import Provisioner
from gangline.live.jobs import evictor, suspender, volcano_controller
from gangline.live.status import gangs
from gangline.views import jobs
from gangline.web import api


def plant(holder, name, sign):
    sound = getattr(holder, name)

    def planted(*arguments, **options):
        if sign in repr(arguments) and Path(os.environ["PLANTED"]).exists():
            raise ZeroDivisionError(sign)
        return sound(*arguments, **options)

    setattr(holder, name, planted)


if __name__ == "__main__":
    plant(reader, "read_pod", "bad-read")
    plant(Provisioner, "is_needed", "bad-bind")
    plant(Provisioner, "provide", "bad-volume")
    plant(evictor, "eviction", "bad-stop")
    plant(suspender, "correction", "bad-resume")
    plant(volcano_controller, "next_step", "bad-control")
    plant(gangs.GangStatus, "_notices", "bad-report")
    plant(webhook, "mutated", "bad-webhook")
    plant(jobs, "_live", "bad-row")
    plant(api, "details", "bad-api")
    main()
