"""Gangline's own labels and annotations. They are public: never rename one."""

SCHEDULER_NAME = "gangline"

GANG = "gangline.dev/gang"
MIN_PODS = "gangline.dev/min-pods"
QUEUE = "gangline.dev/queue"
USER = "gangline.dev/user"
TIME_LIMIT = "gangline.dev/time-limit"
PREEMPTIBLE = "gangline.dev/preemptible"
GPU_FRACTION = "gangline.dev/gpu-fraction"
GPU_MEMORY = "gangline.dev/gpu-memory"

# The scheduler writes these.
DEVICES = "gangline.dev/devices"
STARTED = "gangline.dev/started"
GUEST = "gangline.dev/guest"
EVICTED_FOR = "gangline.dev/evicted-for"
SUSPENDED = "gangline.dev/suspended"
FOR_NOW, TIME_UP = "true", "time-limit"  # Its values.
ADMITTED = "gangline.dev/admitted"
SECONDS_USED = "gangline.dev/seconds-used"
PARALLELISM = "gangline.dev/parallelism"
FLAVORS = "gangline.dev/flavors"
WHY = "gangline.dev/why"
WHY_FIELDS = "gangline.dev/why-fields"

FAKE = "gangline.dev/fake"
FAKE_DURATION = "gangline.dev/fake-duration"
FAKE_EXIT_CODE = "gangline.dev/fake-exit-code"
FAKE_FAIL = "gangline.dev/fake-fail"
RACK = "gangline.dev/rack"
