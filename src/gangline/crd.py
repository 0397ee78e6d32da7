"""Private. The manifest that teaches a cluster Gangline's Queue."""

from pathlib import Path

QUEUE_CRD = Path(__file__).with_name("queue-crd.yaml")
