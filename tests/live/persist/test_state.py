import msgspec

from gangline.live.persist.state import SavedState
from gangline.model.facts import GangKey
from gangline.model.memory import Memory, PastUsage
from gangline.model.policy import Order, Policy

# As the first release stores it. This text must never be edited.
V1 = """{
  "settings": {
    "scheduler_names": ["gangline", "volcano"],
    "policy": {"order": "strict", "eviction": true, "evictions_per_hour": 20, "min_run_time": 60.0,
               "half_life": 3600.0, "repair_deadline": 30.0},
    "growable": [{"most": 4, "template": {
      "name": "pool-0", "allocatable": {"pods": 110}, "labels": {"pool": "p"},
      "taints": [{"key": "gpu", "value": "", "effect": "NoSchedule"}],
      "cordoned": false, "gpu_model": "", "gpu_mib": 0, "shares_gpus": false}}]
  },
  "memory": {
    "at": 1000.0,
    "usage": [{"queue": "q", "submitter": "ann", "amounts": {"nvidia.com/gpu": 1500.5}}],
    "evictions": [990.0],
    "reservations": [["ns", "train", "Job", "uid"]]
  }
}"""


def test_what_the_first_release_stored_opens_whole():
    notes = msgspec.json.decode(V1, type=SavedState)
    assert notes.settings.scheduler_names == ("gangline", "volcano")
    assert notes.settings.policy == Policy(Order.STRICT, True, 20, 60, 3600, 30)
    assert [(pool.most, pool.template.labels) for pool in notes.settings.growable] == [
        (4, {"pool": "p"})
    ]
    usage = (PastUsage("q", "ann", {"nvidia.com/gpu": 1500.5}),)
    assert notes.memory == Memory(1000, usage, (990,), (GangKey("ns", "train", "Job", "uid"),))
