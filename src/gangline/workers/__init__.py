"""Several workers on the GPUs that one process was given. The names in `__all__` are public."""

from gangline.workers._bento import BentoStrategy, pick_gpus
from gangline.workers._launch import run
from gangline.workers._split import environments

__all__ = ["BentoStrategy", "environments", "pick_gpus", "run"]
