"""Gangline's own labels and annotations. They are public: never rename one."""

SCHEDULER_NAME = "gangline"

GANG = "gangline.dev/gang"
MIN_PODS = "gangline.dev/min-pods"
GPU_FRACTION = "gangline.dev/gpu-fraction"
GPU_MEMORY = "gangline.dev/gpu-memory"
DEVICES = "gangline.dev/devices"
SUSPENDED = "gangline.dev/suspended"

FAKE = "gangline.dev/fake"
FAKE_DURATION = "gangline.dev/fake-duration"
FAKE_EXIT_CODE = "gangline.dev/fake-exit-code"
FAKE_FAIL = "gangline.dev/fake-fail"
RACK = "gangline.dev/rack"
