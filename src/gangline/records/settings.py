"""How a scheduler was set up. It is stored, so a field may be added and never changed."""

from msgspec import Struct

from gangline.dialects.core.keys import SCHEDULER_NAME
from gangline.dialects.core.runtime_class import SharingSettings
from gangline.dialects.reader.confinement import Confinement
from gangline.model.facts import GrowablePool
from gangline.model.policy import Policy


class Settings(Struct, frozen=True):
    """`serve`'s settings, with which a command that runs the engine reaches the same decisions."""

    scheduler_names: tuple[str, ...] = (SCHEDULER_NAME,)
    policy: Policy = Policy()
    growable: tuple[GrowablePool, ...] = ()
    keeper_image: str = ""
    confinement: Confinement = Confinement()
    sharing: SharingSettings = SharingSettings()
    accelerators: tuple[str, ...] = ()
    """The resources that are accelerators, besides those that are known by their names."""
