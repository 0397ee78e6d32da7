"""Private. The path of the manifest that defines Gangline's Queue CRD."""

from pathlib import Path

QUEUE_CRD = Path(__file__).with_name("queue-crd.yaml")
