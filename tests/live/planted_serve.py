"""Runs `gangline serve` with an error planted in each stage, for the objects named after it.

The errors are raised for as long as the file in $PLANTED exists.
"""

import os
from pathlib import Path

from gangline.cli.main import main
from gangline.dialects.reader import reader
from gangline.engine.actions import start
from gangline.live import webhook
from gangline.live.bind import binder
from gangline.live.bind.volumes import Provisioner
from gangline.live.jobs import evictor, suspender
from gangline.live.status import gangs
from gangline.live.volcano import jobs as volcano_jobs
from gangline.views import jobs
from gangline.web import api


def plant(holder, name, sign, about=lambda *arguments: arguments):
    sound = getattr(holder, name)

    def planted(*arguments, **options):
        shown = repr(about(*arguments))
        if sign in shown and Path(os.environ["PLANTED"]).exists():
            raise ZeroDivisionError(sign)
        return sound(*arguments, **options)

    setattr(holder, name, planted)


if __name__ == "__main__":
    plant(reader, "read_pod", "bad-read")
    plant(start, "alternatives", "bad-decide", lambda _, gang, *rest: gang.key)
    plant(binder, "binding", "bad-post")
    plant(Provisioner, "is_needed", "bad-bind")
    plant(Provisioner, "provide", "bad-volume")
    plant(evictor, "eviction", "bad-stop")
    plant(suspender, "correction", "bad-resume")
    plant(volcano_jobs, "next_step", "bad-control")
    plant(gangs.GangStatus, "_notices", "bad-report")
    plant(webhook, "mutated", "bad-webhook")
    plant(jobs, "_live", "bad-row", lambda key, *rest: key)
    plant(api, "details", "bad-api")
    main()
