"""Every case, by name."""

from bench.cliffs.cases import backlogs, devices, evictions, gangs, queues, services
from bench.cliffs.scene import Case

CASES = {
    each.name: each
    for module in (gangs, evictions, services, backlogs, queues, devices)
    for each in vars(module).values()
    if isinstance(each, Case)
}
